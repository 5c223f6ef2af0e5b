"""Decodes users' text files. Every reader shares it, so it imports nothing of ours."""

import codecs
import io
from typing import TextIO

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]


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
        raise ValueError("its text encoding is not known. Save it as UTF-8")
    return str(match)


def open_text(path: str) -> TextIO:
    """Open a table that a tool wrote, and that is too large to decode at once.

    It is UTF-8, or UTF-16 with a byte order mark. Other bytes, in names, are replaced.
    """
    file = open(path, "rb")  # noqa: SIM115 - the wrapper closes it
    is_wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "replace", newline="")
