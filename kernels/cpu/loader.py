"""Loads a compiled model's library on this machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from aoe.kernels.cpu.engine import Engine, Library
from aoe.kernels.cpu.instructions import InstructionSet
from aoe.kernels.cpu.machine import can_run, is_linux
from aoe.kernels.ir.formats import Array
from aoe.kernels.packager import Loader


class CpuLoader(Loader):
    """Loads the libraries of one instruction set, with `ctypes`."""

    def __init__(self, instructions: InstructionSet) -> None:
        self._instructions = instructions

    def incompatibility(self) -> str | None:
        if not is_linux():
            return "holds machine code that needs Linux. Run it there."
        if can_run(self._instructions):
            return None
        return (
            f"holds machine code for {self._instructions.name}, which this processor lacks. "
            "Compile it here, or name older instructions in AOE_CPU_INSTRUCTIONS."
        )

    def load(
        self,
        library: bytes,
        addresses: Array,
        threads: int,
        cores: Sequence[int] | None,
        on_packed: Callable[[int], None],
        others: Sequence[Any],
    ) -> Engine:
        return Engine(
            Library(library), addresses, threads, cores, on_packed=on_packed, others=others
        )
