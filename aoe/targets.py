"""Targets, with what this machine's environment says of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from aoe import environment
from aoe.errors import AoeError
from aoe.kernels import targets
from aoe.kernels.errors import ChipError, ProgramError, ToolError
from aoe.kernels.target import Target

if TYPE_CHECKING:
    from aoe.kernels.cpu.target import CpuTarget
    from aoe.kernels.cpu.toolchain import Workshop


def restore_target(description: Any) -> Target:
    """Raises `ChipError`."""
    return targets.restore_target(description, _workshop)


def find_cpu(threads: int | None = None, architecture: str | None = None) -> CpuTarget:
    """Raises `ChipError`."""
    from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
    from aoe.kernels.cpu.machine import find_machine

    instructions = environment.cpu_instructions(list(INSTRUCTION_SETS))
    return targets.cpu_target(find_machine(threads, architecture, instructions), _workshop())


def kind_of_processor() -> str | None:
    """Machines of one kind have the same processor, cores and compiler. None cannot measure."""
    try:
        target = find_cpu()
        return target.structure if target.machine.is_here else None
    except (ChipError, ToolError):
        return None


def on_this_processor(target: Target, threads: int) -> CpuTarget:
    """For a model that was compiled elsewhere, or for other threads."""
    from aoe.kernels.cpu.machine import find_machine

    instructions = as_cpu(target).machine.instructions.name
    return targets.cpu_target(find_machine(threads, None, instructions), _workshop())


def as_cpu(target: Target) -> CpuTarget:
    assert target.is_native
    return cast("CpuTarget", target)


@contextmanager
def as_target_errors() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise AoeError(str(error)) from None
    except ProgramError as error:
        raise AoeError(f"A kernel failed its check: {error}. Please report this.") from None


def _workshop() -> Workshop:
    from aoe.kernels.cpu.cache import CompileCache
    from aoe.kernels.cpu.toolchain import Workshop

    cache = CompileCache(environment.compile_cache_folder(), *environment.compile_cache_limits())
    return Workshop(cache, environment.c_compiler())
