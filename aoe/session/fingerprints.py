"""Tells whether anything that a compiled model was made from has changed."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from aoe.kernels.cache import CompileCache
from aoe.kernels.ir.workload import digest

_PACKAGE = Path(__file__).parents[1]

SETTLING_SECONDS = 2.0
"""A file that changed more recently could change again within one tick of its timestamps."""


def content_digest(path: Path, cache: CompileCache) -> Any:
    """Return a digest of a file, those of a folder's files, or None if it cannot be read.

    A file is read only if its status differs from one that the cache remembers.
    """
    try:
        if path.is_dir():
            return {each.name: content_digest(each, cache) for each in path.glob("*.*")}
        if not path.is_file():
            return None
        status = path.stat()
        if time.time() - max(status.st_ctime, status.st_mtime) < SETTLING_SECONDS:
            return _read_digest(path).hex()
        times = status.st_mtime_ns, status.st_ctime_ns
        key = digest([os.path.abspath(path), status.st_ino, status.st_size, times])
        return cache.get(key, lambda: _read_digest(path)).hex()
    except (OSError, ValueError):
        return None


def _read_digest(path: Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@cache
def software_digest() -> str:
    """Return a digest that changes with any of aoe's source files, and with any package's install.

    A version number would miss the changes between releases, and those of plug-ins.
    """
    # In a checkout, `kernels` is a link.
    folders = [os.path.realpath(_PACKAGE), os.path.realpath(_PACKAGE / "kernels")]
    packages = [Path(each) for each in sys.path if each.endswith("-packages")]
    installs = {str(each): each.stat().st_mtime_ns for each in packages if each.is_dir()}
    return digest([sorted({each for f in folders for each in _source_files(f)}), installs])


def _source_files(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.name.endswith((".py", ".c", ".h")):
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns
        elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
            yield from _source_files(entry.path)
