"""Decodes users' text files. Every reader shares it, so it imports nothing of ours."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, TextIO

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNKNOWN = "its text encoding is not known. Save it as UTF-8"
_BLOCK = 1 << 20


def decode(content: bytes) -> str:
    """Return the text, or raise `ValueError` if it is in no encoding that we read.

    Bytes that are valid in several of the encodings are read in the first of them.
    """
    from charset_normalizer import from_bytes

    # An empty sample turns off the library's test of how much the text looks like prose. Our files
    # are short lists of names, and that test takes valid UTF-8 such as "conv1 # ±" for GB18030.
    match = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError(_UNKNOWN)
    return str(match)


def decode_blocks(blocks: Iterable[bytes]) -> Iterator[str]:
    """Decode a file of any size in pieces, in the encodings and the order of `decode`.

    ASCII passes straight through. From the first other byte on, the rest waits in a temporary file
    until an encoding has proved valid for all of it.
    """
    from tempfile import TemporaryFile

    remaining = iter(blocks)
    for block in remaining:
        if block.isascii():
            yield block.decode()
            continue
        with TemporaryFile() as rest:
            rest.writelines(chain([block], remaining))
            yield from _pieces_of(rest, _encoding_of(rest, block.startswith(_UTF16_MARKS)))


def _encoding_of(file: IO[bytes], is_wide: bool) -> str:
    for encoding in _ENCODINGS:
        if is_wide == (encoding == "utf_16"):
            with suppress(UnicodeError):
                for _ in _pieces_of(file, encoding):
                    pass
                return encoding
    raise ValueError(_UNKNOWN)


def _pieces_of(file: IO[bytes], encoding: str) -> Iterator[str]:
    file.seek(0)
    return codecs.iterdecode(iter(lambda: file.read(_BLOCK), b""), encoding)


def open_text(path: str) -> TextIO:
    """Open a table that a tool wrote, and that is too large to decode at once.

    It is UTF-8, or UTF-16 with a byte order mark. Other bytes, in names, are replaced.
    """
    file = open(path, "rb")  # noqa: SIM115 - the wrapper closes it
    is_wide = file.peek(2).startswith(_UTF16_MARKS)
    return io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "replace", newline="")
