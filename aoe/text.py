"""Decodes users' text files. Every reader shares it, so it imports nothing of ours."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, filterfalse
from typing import IO, TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNKNOWN = "its text encoding is not known. Save it as UTF-8"
_BLOCK = 1 << 20
_SAMPLE_BYTES = 4 << 20


def decode(content: bytes) -> str:
    """Return the text, or raise `ValueError` if it is in no encoding that we read.

    Bytes that are valid in several of the encodings are read in the first of them.
    """
    return str(_match_of(content))


def decode_blocks(blocks: Iterable[bytes]) -> Iterator[str]:
    """Decode a file of any size in pieces, as `decode` would, or raise `ValueError`.

    ASCII passes straight through. From the first other byte on, the rest waits in a temporary file
    until a sample of it has told the encoding.
    """
    from tempfile import TemporaryFile

    remaining = iter(blocks)
    for block in remaining:
        if block.isascii():
            yield block.decode()
            continue
        with TemporaryFile() as rest:
            rest.writelines(chain([block], remaining))
            rest.seek(0)
            sample = block[:2] if block.startswith(_UTF16_MARKS) else _lines_beyond_ascii(rest)
            encoding = _match_of(sample).encoding
            rest.seek(0)
            try:
                yield from codecs.iterdecode(iter(partial(rest.read, _BLOCK), b""), encoding)
            except UnicodeError:
                raise ValueError(_UNKNOWN) from None


def _match_of(content: bytes) -> CharsetMatch:
    from charset_normalizer import from_bytes

    # An empty sample turns off the library's test of how much the text looks like prose. Our files
    # are short lists of names, and that test takes valid UTF-8 such as "conv1 # ±" for GB18030.
    match = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError(_UNKNOWN)
    return match


def _lines_beyond_ascii(file: IO[bytes]) -> bytes:
    """Return the first lines that are not ASCII. They are whole, so no character is cut."""
    sample, lines = bytearray(), io.TextIOWrapper(file, "latin-1")  # It keeps every byte.
    for line in filterfalse(str.isascii, lines):
        sample += line.encode("latin-1")
        if len(sample) >= _SAMPLE_BYTES:
            break
    lines.detach()
    return bytes(sample)


def open_text(path: str) -> TextIO:
    """Open a table that a tool wrote, and that is too large to decode at once.

    It is UTF-8, or UTF-16 with a byte order mark. Other bytes, in names, are replaced.
    """
    file = open(path, "rb")  # noqa: SIM115 - the wrapper closes it
    is_wide = file.peek(2).startswith(_UTF16_MARKS)
    return io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "replace", newline="")
