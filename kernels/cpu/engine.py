"""Loads machine code into this process, and calls the engine in it."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_int64, c_long, c_void_p
from functools import cached_property
from typing import Any

import numpy as np

from aoe.kernels.errors import ToolError
from aoe.kernels.ir.formats import Array

NO_MEMORY = -1

_MFD_CLOEXEC = 1


class Library:
    """A shared library, loaded from memory, since the folders that we can write may forbid code."""

    def __init__(self, contents: bytes) -> None:
        # The loader knows a library by its path, so the descriptor stays open as long as it does.
        descriptor = _memory_file()
        try:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(contents)
            self.symbols: Any = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            cause = str(error).removeprefix(f"/proc/self/fd/{descriptor}: ")
            raise ToolError(
                f"Its machine code cannot be loaded: {cause}. Compile it on this machine."
            ) from None
        self._unload = weakref.finalize(self, _unload, self.symbols._handle, descriptor)
        self._unload.atexit = False

    def address(self, symbol: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self.symbols, symbol))


class Engine:
    """A program with its weights packed and its threads started. Callers may overlap."""

    def __init__(
        self,
        library: Library,
        addresses: Array,
        threads: int,
        cores: Sequence[int] | None = None,
        program: int | None = None,
        on_packed: Callable[[int], None] | None = None,
        others: Sequence[Engine] = (),
    ) -> None:
        """Pack the weights, whose addresses must be in `addresses`, and start the threads.

        `program` is the address of the program's tables. By default they are the library's own.
        It shares the weights that `others` have packed alike, and so keeps those alive.
        """
        symbols = library.symbols
        symbols.aoe_start.restype, symbols.aoe_execute.restype = c_void_p, c_long
        symbols.aoe_start.argtypes = [c_void_p, c_void_p, c_long, c_void_p, c_void_p]
        symbols.aoe_execute.argtypes = [c_void_p, c_void_p, c_long, c_long, c_void_p]
        symbols.aoe_stop.argtypes = [c_void_p]
        pinned = (ctypes.c_int * threads)(*cores) if cores else None
        tell = on_packed and ctypes.CFUNCTYPE(None, c_long)(on_packed)
        program = program or library.address("aoe_program")
        arguments = program, addresses.ctypes.data, threads, pinned, tell
        self._others = tuple(others)
        if others and hasattr(symbols, "aoe_start_beside"):  # The first release's have none.
            start = symbols.aoe_start_beside
            start.restype, start.argtypes = c_void_p, [*symbols.aoe_start.argtypes, c_void_p]
            handles = (c_void_p * (len(others) + 1))(*(other.handle for other in others))
            self.handle: int = start(*arguments, handles)
        else:
            self.handle = symbols.aoe_start(*arguments)
        if not self.handle:
            raise MemoryError
        self._symbols, self._execute = symbols, symbols.aoe_execute
        self.stop = weakref.finalize(self, _stop, library, self.handle)
        self.stop.atexit = False

    @property
    def only_packed(self) -> Sequence[int]:
        try:
            count = c_int64.in_dll(self._symbols, "aoe_only_packed").value
        except ValueError:  # The first release's libraries do not tell.
            return ()
        return list((c_int64 * (count + 1)).in_dll(self._symbols, "aoe_only_packed"))[1:]

    @property
    def value_count(self) -> int:
        return c_int64.in_dll(self._symbols, "aoe_value_count").value

    def lay_out(self, symbols: Array, values: Array, arena: int, addresses: Array) -> int:
        nbytes: int = self._lay_out(
            symbols.ctypes.data, values.ctypes.data, arena, addresses.ctypes.data
        )
        return nbytes

    @cached_property
    def _lay_out(self) -> Any:
        function = self._symbols.aoe_lay_out
        function.restype, function.argtypes = c_int64, [c_void_p] * 4
        return function

    def execute(
        self, addresses: Array, first: int, last: int, us: Array | None = None
    ) -> int | None:
        """Run a range of kernels, and add each one's microseconds to `us`.

        Returns the number of the kernel that met an index out of range, if any did.
        """
        times = None if us is None else us.ctypes.data
        status: int = self._execute(self.handle, addresses.ctypes.data, first, last, times)
        if status == NO_MEMORY:
            raise MemoryError
        return status - 1 if status else None


def addresses_of(arrays: Sequence[Array]) -> Array:
    return np.array([array.ctypes.data for array in arrays], np.uint64)


def _memory_file() -> int:
    """Open a file in memory, through libc: conda-forge's Python has no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"aoe", _MFD_CLOEXEC)
    if descriptor < 0:
        raise ToolError(
            f"Its machine code cannot be loaded: {os.strerror(ctypes.get_errno())}. "
            "Raise the limit on open files, or allow memfd_create in the sandbox."
        )
    return descriptor


def _stop(library: Library, handle: int) -> None:
    library.symbols.aoe_stop(handle)


def _unload(handle: int, descriptor: int) -> None:
    _ctypes.dlclose(handle)
    os.close(descriptor)
