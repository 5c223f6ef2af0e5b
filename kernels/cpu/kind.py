"""The processor's entry in the registry. The rest is imported only when a target is made."""

from __future__ import annotations

import logging
import os
import shutil
from typing import TYPE_CHECKING, Any

from aoe.kernels.errors import ChipError, ToolError
from aoe.kernels.target import Environment, Kind, Target

if TYPE_CHECKING:
    from aoe.kernels.cpu.toolchain import BuildEnv


def _find(soc_version: str, architecture: str | None, environment: Environment) -> Target:
    from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
    from aoe.kernels.cpu.machine import find_machine
    from aoe.kernels.cpu.target import cpu_target

    instructions = environment.cpu_instructions(list(INSTRUCTION_SETS))
    target = cpu_target(find_machine(None, architecture, instructions), _build_env(environment))
    logging.getLogger("aoe").info("The C compiler is %s.", target.toolchain.version)
    return target


def _restore(description: dict[str, Any], environment: Environment) -> Target:
    from aoe.kernels.cpu.machine import Machine
    from aoe.kernels.cpu.target import cpu_target

    compiler = str(description.get("compiler"))
    return cpu_target(Machine.from_json(description), _build_env(environment), compiler)


def _identify(environment: Environment) -> Any:
    from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
    from aoe.kernels.cpu.machine import find_machine
    from aoe.kernels.cpu.toolchain import find_toolchain

    try:
        machine = find_machine(instructions=environment.cpu_instructions(list(INSTRUCTION_SETS)))
        command = find_toolchain(machine.instructions, _build_env(environment)).command
        # Asking the compiler for its version would take longer than opening a small model.
        status = os.stat(shutil.which(command[0]) or command[0])
    except (ChipError, ToolError, OSError) as error:
        return str(error)
    return [machine.to_json(), command, status.st_size, status.st_mtime_ns]


def _build_env(environment: Environment) -> BuildEnv:
    from aoe.kernels.cache import CompileCache
    from aoe.kernels.cpu.toolchain import BuildEnv

    cache = CompileCache(environment.compile_cache_folder(), *environment.compile_cache_limits())
    return BuildEnv(cache, environment.c_compiler())


CPU = Kind(
    presets=lambda: ["cpu"],
    is_preset=lambda soc_version: soc_version.strip().lower() == "cpu",
    find=_find,
    restore=_restore,
    timing="measured",
    half_type="bfloat16",
    has_libraries=True,
    identify=_identify,
)
