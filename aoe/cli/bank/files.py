"""The file that an action of `aoe bank` reads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

from aoe.errors import InputError


@contextmanager
def opened(path: str, fix: str) -> Iterator[tuple[BufferedReader, str]]:
    """Yield a file, or standard input for `-`, with its name for messages."""
    is_piped = path == "-"
    name = "Standard input" if is_piped else path
    try:
        file = open(os.dup(0) if is_piped else path, "rb")  # noqa: SIM115 - it is closed below
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. {fix}") from None
    with file:
        yield file, name
