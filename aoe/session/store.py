"""Keeps compiled models in a folder that any number of processes share."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from aoe.artifact.compiled_file import read_builds
from aoe.errors import AoeError
from aoe.kernels.cache import CompileCache
from aoe.kernels.file_locks import locked
from aoe.runtime.model import CompiledModel
from aoe.session.apart import call_in_child, is_worth_a_child
from aoe.session.keys import Keys
from aoe.support import environment

Sources: TypeAlias = Sequence[Path | bytes]

_SEAL_NS = 10**18
"""The modification time of a finished file. Any later write to it sets another."""
_KEPT_SHARE = 0.75


class Store:
    """The cache, as one model uses it. Each entry's `sources` are the model's files or bytes."""

    def __init__(self, fill: Callable[[Store], object] | None = None) -> None:
        """`fill` makes all the model's entries. A child calls it at the first large miss."""
        folder, limit = environment.session_cache_folder(), environment.session_cache_limit()
        self.cache, self._fill = CompileCache(folder, limit, _KEPT_SHARE), fill

    def small(self, keys: Keys, make: Callable[[], bytes], sources: Sources) -> bytes:
        """Return the bytes that are stored for the source, or else make and store them."""
        if (contents := self.cache.find(keys.first)) is not None:
            return contents
        self._fill_apart(sources)
        if (contents := self.cache.find(keys.first)) is None:
            contents = make()
            if keys.of_source() == keys.first:  # Or else they may be of another version.
                self.cache.put(keys.first, contents)
        return contents

    def model(
        self, key_now: Callable[[], str], make: Callable[[], CompiledModel], sources: Sources
    ) -> CompiledModel:
        """Return the model that is stored under the key, or else make and store it.

        Of the processes that want the same one, the first makes it while the others wait.
        """
        path = self.cache.folder / f"{(key := key_now())}.aoem"
        if model := _loaded(path):
            return model
        self._fill_apart(sources)
        with _taking_turns(path.with_suffix(".lock")):
            if model := _loaded(path):
                return model
            model = make()
            # If a file changed during the compile, the model may be of neither version.
            if key_now() == key and _saved(model, path, self.cache):
                return _loaded(path) or model  # That one holds nothing of the source.
            return model

    def _fill_apart(self, sources: Sources) -> None:
        if self._fill and is_worth_a_child(sources):
            fill, self._fill = self._fill, None
            call_in_child(partial(fill, Store()))


def _loaded(path: Path) -> CompiledModel | None:
    try:
        if path.stat().st_mtime_ns != _SEAL_NS:
            return None
        with suppress(OSError):
            _seal(path)
        return CompiledModel(*read_builds(path, stays_mapped=True))
    except (OSError, AoeError):
        return None


def _saved(model: CompiledModel, path: Path, cache: CompileCache) -> bool:
    try:
        model.save(path)
        _seal(path)
        cache.note_added(path)
    except (OSError, AoeError) as error:
        logging.getLogger("aoe").warning(
            "The compiled model cannot be cached, so it will be compiled again next time: %s "
            "ASCEND_CACHE_PATH names another folder.",
            f"{str(error).rstrip('.')}.",
        )
        return False
    return True


def _seal(path: Path) -> None:
    """Mark a file as finished, and as just used."""
    os.utime(path, ns=(time.time_ns(), _SEAL_NS))


@contextmanager
def _taking_turns(path: Path) -> Iterator[None]:
    """Hold a file's lock if that can be had. Without it, work is only done twice."""
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(locked(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666)))
        yield
