"""The log that the option `log` and CANN's variables ask for. Terminals get warnings anyway."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TextIO

from aoe.errors import AoeError
from aoe.support import environment
from aoe.support.files import printable

_log = logging.getLogger("aoe")


@contextmanager
def process_log(level: str | None, stream: TextIO | None = None) -> Iterator[None]:
    """Keep the log while the block runs, and record the `AoeError` that ends it, if any.

    `stream` replaces standard output, for a command that prints JSON there.
    """
    level = level or environment.log_level() or "null"
    is_printed = environment.logs_to_standard_output()
    if level == "null":
        with _each_warning_once():
            yield
        return
    handler = logging.StreamHandler(stream or sys.stdout) if is_printed else _LogFile()
    handler.setFormatter(
        _Format(
            f"[%(levelname)s] AOE(%(process)d,device {environment.device()}):"
            "%(asctime)s %(message)s"
        )
    )
    with closing(handler), logging_to(handler, level):
        try:
            yield
        except AoeError as error:
            handler.handle(_log.makeRecord("aoe", logging.ERROR, "", 0, "%s", (error,), None))
            raise


@contextmanager
def logging_to(handler: logging.Handler, level: str) -> Iterator[None]:
    """Also send the records of this level and above to a handler while the block runs."""
    earlier = _log.level
    handler.setLevel(logging.CRITICAL if level == "null" else level.upper())
    _log.setLevel(min(handler.level, _log.getEffectiveLevel()))
    _log.addHandler(handler)
    try:
        with _each_warning_once():
            yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(earlier)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each warning of the block, for a child to send to its parent."""
    with logging_to(collector := _Collector(), "warning"):
        yield collector.messages


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Drop repeated warnings, which each gear, and a compile after its tune, would give."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeat = record.levelno >= logging.WARNING and record.getMessage() in seen
        seen.add(record.getMessage())
        return not is_repeat

    _log.addFilter(is_new)
    try:
        yield
    finally:
        _log.removeFilter(is_new)


class _Format(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record)).replace("\n", "\n    ")


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class _LogFile(logging.Handler):
    """Creates its file at the first line, since `--log=error` is common and errors are not."""

    def __init__(self) -> None:
        super().__init__()
        name = f"aoe-{os.getpid()}_{time.strftime('%Y%m%d%H%M%S')}.log"
        self._path, self._is_lost = environment.log_folder() / name, False

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_lost:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                print(self.format(record), file=file)
        except OSError as error:
            self._is_lost = True
            fix = "Set ASCEND_PROCESS_LOG_PATH to a writable folder."
            _log.warning("Cannot write the log %s: %s. %s", self._path, error.strerror, fix)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Drop this thread's log in the block, where it would repeat a compile's."""
    thread = threading.get_ident()

    def is_of_another(record: logging.LogRecord) -> bool:
        return record.thread != thread

    _log.addFilter(is_of_another)
    try:
        yield
    finally:
        _log.removeFilter(is_of_another)
