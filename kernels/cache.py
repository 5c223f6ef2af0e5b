"""The compile cache: files that are named by a digest of what they were made from."""

from __future__ import annotations

import os
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

_CHECKSUM_BYTES = 4

_sizes: dict[Path, int] = {}
"""The bytes in each folder, as last counted, plus what this process has added since."""
_counting = threading.Lock()


@dataclass(frozen=True, slots=True)
class CompileCache:
    """A folder of compiler outputs.

    It returns contents and never a path, so any process may trim it at any time.
    """

    folder: Path
    max_bytes: int | None
    kept_share: float
    """The share of `max_bytes` that a trim leaves."""

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        """Return the stored contents, or make and store them.

        A folder that cannot be used only costs time.
        """
        if (contents := self.find(key)) is None:
            self.put(key, contents := make())
        return contents

    def find(self, key: str) -> bytes | None:
        """Return the stored contents, unless they are missing or damaged."""
        path = self.folder / key
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(contents := stored[_CHECKSUM_BYTES:]):
                with suppress(OSError):
                    path.touch()
                return contents
        return None

    def put(self, key: str, contents: bytes) -> None:
        """Store contents in place of any that are there, if the folder can be used."""
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self.folder, delete=False) as file:
                file.write(_checksum(contents) + contents)
            os.replace(file.name, self.folder / key)
            self.note_added(self.folder / key)

    def note_added(self, added: Path) -> None:
        """Count a new file, and if the folder is now over its limit, delete the longest unused."""
        if self.max_bytes is None:
            return
        with _counting:
            size = _sizes.get(self.folder, self.max_bytes) + added.stat().st_size
            if size > self.max_bytes:
                files = self._oldest_first()
                size = sum(nbytes for _, nbytes, _ in files)
                limit = self.max_bytes * (self.kept_share if size > self.max_bytes else 1)
                for _, nbytes, path in files:
                    if size <= limit:
                        break
                    if path != added:
                        path.unlink(missing_ok=True)
                        size -= nbytes
            _sizes[self.folder] = size

    def _oldest_first(self) -> list[tuple[int, int, Path]]:
        files = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((max(status.st_atime_ns, status.st_mtime_ns), status.st_size, path))
        return sorted(files)


def _checksum(contents: bytes) -> bytes:
    return zlib.crc32(contents, 1).to_bytes(_CHECKSUM_BYTES)
