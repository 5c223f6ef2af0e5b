"""The unpacking of an upload into one folder, which no name in it can leave."""

from __future__ import annotations

import errno
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from aoe.api.errors import TooLargeError
from aoe.api.settings import MIB, ServiceSettings
from aoe.api.store.files import StoredFile, several_files
from aoe.errors import InputError
from aoe.text import decode

_ZIP = b"PK\x03\x04"
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_ZIP_NAME_IS_UTF8 = 0x800
_CONTROLS = re.compile(r"(?![\t\n])[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_BAD_NAMES = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    RuntimeError,  # An encrypted entry, or an unknown compression.
)


class Part(NamedTuple):
    """One file of a request, under the name that its sender gave it."""

    name: str
    path: Path
    sha256: str


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(262)
    return start.startswith((_ZIP, *_COMPRESSED)) or start[257:] == b"ustar"


def gather(parts: Sequence[Part], folder: Path, settings: ServiceSettings) -> StoredFile:
    """Move the files of a request into `folder`, under the paths that their sender gave."""
    for part in parts:
        with _new_file_in(part.name, folder, settings) as path:
            part.path.replace(path)
    names = [part.name for part in parts]
    name = next((name for name in names if name.lower().endswith(".onnx")), names[0])
    return several_files(folder, plain_name(name))


def unpack(archive: Part, folder: Path, settings: ServiceSettings) -> StoredFile:
    """Unpack a zip or tar archive into `folder`, within the service's limits."""
    bytes_left = settings.max_upload_mib * MIB
    try:
        for number, (name, size, source) in enumerate(_entries(archive.path), 1):
            check_count(number, settings)
            if (bytes_left := bytes_left - size) < 0:
                raise too_large("The archive, once unpacked,", settings)
            if source is not None:
                with _new_file_in(name, folder, settings) as path, path.open("wb") as file:
                    # Both formats stop at the size that the entry declares.
                    while data := source.read(MIB):
                        file.write(data)
    except (*_ARCHIVE_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(
            f"{plain_name(archive.name)} is damaged, encrypted, or not a zip or tar archive. "
            "Pack it again, or send the files as they are."
        ) from None
    return several_files(folder, plain_name(archive.name))


def plain_name(name: str) -> str:
    """Return the last part of a path, without control characters. It is for display only."""
    last = re.split(r"[/\\]", name)[-1]
    return _CONTROLS.sub("", last)[-200:].strip() or "upload"


def decoded_name(name: bytes) -> str:
    """Decode a name that does not say its encoding. Chinese Windows writes GBK."""
    for decoding in (bytes.decode, decode):
        with suppress(ValueError):
            return decoding(name)
    return name.decode(errors="replace")


def check_count(count: int, settings: ServiceSettings) -> None:
    """Raise `TooLargeError` if an upload may not have so many files."""
    if count > settings.max_upload_files:
        raise TooLargeError(
            f"The upload has over {settings.max_upload_files} files, the service's "
            "max_upload_files. Save the model with all its tensors in one file."
        )


def too_large(what: str, settings: ServiceSettings) -> TooLargeError:
    """Return the error for something that is over `max_upload_mib`."""
    return TooLargeError(
        f"{what} is over {settings.max_upload_mib:,} MiB, the service's max_upload_mib. "
        "Tuning needs no weights, so a model may be sent without its external data."
    )


def _entries(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Yield each entry's name, its size and, unless it is a folder, its contents."""
    with path.open("rb") as file:
        is_zip = file.read(len(_ZIP)) == _ZIP
    if is_zip:
        with zipfile.ZipFile(path) as zip:
            for info in zip.infolist():
                name = info.filename
                if not info.flag_bits & _ZIP_NAME_IS_UTF8:
                    with suppress(UnicodeEncodeError):  # An extra field gave the true name.
                        name = decoded_name(name.encode("cp437"))
                if stat.S_ISLNK(info.external_attr >> 16):
                    raise _not_a_file(name)
                is_folder = name.endswith(("/", "\\"))
                yield name, info.file_size, None if is_folder else zip.open(info)
        return
    with tarfile.open(path) as tar:
        for entry in tar:
            name = decoded_name(entry.name.encode(tar.encoding, "surrogateescape"))
            if not (entry.isfile() or entry.isdir()):
                raise _not_a_file(name)
            yield name, max(entry.size, 0), tar.extractfile(entry)


def _not_a_file(name: str) -> InputError:
    return InputError(
        f"The entry {name[:200]!r} is a link or a device. Pack the files themselves (tar -h)."
    )


@contextmanager
def _new_file_in(name: str, folder: Path, settings: ServiceSettings) -> Iterator[Path]:
    """Create an empty file of this name inside `folder`, or refuse the name."""
    steps = [step for step in re.split(r"[/\\]", name) if step not in ("", ".")]
    shown = repr(name[:200])
    if not steps or ".." in steps or re.match(r"[/\\]|\w:[/\\]", name) or _CONTROLS.search(name):
        raise InputError(f"The name {shown} is not a path inside the upload. Use a relative one.")
    if len(steps) > settings.max_nesting:
        raise InputError(
            f"The path {shown} is over {settings.max_nesting} deep, the service's max_nesting. "
            "Put the files in one folder."
        )
    path = folder.joinpath(*steps)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    except OSError as error:
        if error.errno not in _BAD_NAMES:
            raise
        raise InputError(f"The name {shown} is too long, or is used twice. Rename it.") from None
    yield path
