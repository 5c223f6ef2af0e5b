"""Keeps compiled models in a folder that any number of processes share."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from aoe.artifact.compiled_file import read_builds
from aoe.errors import AoeError
from aoe.kernels.cache import CompileCache
from aoe.runtime.model import CompiledModel
from aoe.support import environment

_SEAL_NS = 10**18
"""The modification time of a finished file. Any later write to it sets another."""
_KEPT_SHARE = 0.75


def session_cache() -> CompileCache:
    folder, limit = environment.session_cache_folder(), environment.session_cache_limit()
    return CompileCache(folder, limit, _KEPT_SHARE)


def stored_model(
    cache: CompileCache,
    key_now: Callable[[], str],
    make: Callable[[], CompiledModel],
    on_miss: Callable[[], None],
) -> CompiledModel:
    """Return the model that is stored under the key, or else make and store it.

    Of the processes that want the same one, the first makes it while the others wait.
    `on_miss` may have another process make it.
    """
    path = cache.folder / f"{(key := key_now())}.aoem"
    if model := _loaded(path):
        return model
    on_miss()
    with _locked(path.with_suffix(".lock")):
        if model := _loaded(path):
            return model
        model = make()
        # If a file changed during the compile, the model may be of neither version.
        if key_now() == key and _saved(model, path, cache):
            return _loaded(path) or model  # That one holds nothing of the source.
        return model


def stored_bytes(
    cache: CompileCache, key: str, make: Callable[[], bytes], on_miss: Callable[[], None]
) -> bytes:
    """Return a small entry, as `stored_model` does a model."""

    def after_a_miss() -> bytes:
        on_miss()
        return cache.get(key, make)

    return cache.get(key, after_a_miss)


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
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock that ends with the process. Without one, work is only done twice."""
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            import fcntl

            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(file := stack.enter_context(open(path, "ab")), fcntl.LOCK_EX)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A forked child may have it open.
        yield
