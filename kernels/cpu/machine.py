"""Describes and detects the machine that kernels are made for."""

from __future__ import annotations

import platform
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from aoe.kernels.cores import available_cores
from aoe.kernels.cpu.instructions import CROSS_COMPILED, INSTRUCTION_SETS, InstructionSet
from aoe.kernels.errors import ChipError

MAX_THREADS = 1024
ANY_PROCESSOR = "another processor"
ZEN_4, ZEN_5 = 25, 26
"""The families of AMD's processors that have AVX-512."""

_TYPICAL_CACHE_BYTES = (32 << 10, 512 << 10, 8 << 20)
_CORES = Path("/sys/devices/system/cpu")


@dataclass(frozen=True, slots=True)
class Machine:
    """A processor, and the number of its threads that kernels use."""

    processor: str
    instructions: InstructionSet
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    threads: int

    @property
    def is_concrete(self) -> bool:
        """Whether this is a real processor, not a stand-in for any that has its instructions."""
        return self.processor != ANY_PROCESSOR

    @property
    def is_here(self) -> bool:
        """Whether its kernels can be measured on this machine."""
        return self.processor == processor_name() and can_run(self.instructions)

    @property
    def amd_family(self) -> int:
        """The family of an AMD processor, and 0 for any other."""
        found = re.fullmatch(r"AMD .* (\d+)/\d+", self.processor)
        return int(found[1]) if found else 0

    def to_json(self) -> dict[str, Any]:
        return {
            "processor": self.processor,
            "instructions": self.instructions.name,
            "cache_bytes": [self.l1_bytes, self.l2_bytes, self.l3_bytes],
            "threads": self.threads,
        }

    @classmethod
    def from_json(cls, data: Any) -> Machine:
        try:
            l1, l2, l3 = map(int, data["cache_bytes"])
            instructions = INSTRUCTION_SETS[data["instructions"]]
            return cls(str(data["processor"]), instructions, l1, l2, l3, int(data["threads"]))
        except (LookupError, TypeError, ValueError):
            raise ChipError("the processor is of a kind that this version does not know") from None


def find_machine(
    threads: int | None = None, architecture: str | None = None, instructions: str | None = None
) -> Machine:
    """Return this machine, or a stand-in if it cannot run that architecture or instruction set."""
    if not is_linux():
        raise ChipError("The cpu target needs Linux. Run it there, or choose an Ascend chip.")
    own = [each for each in INSTRUCTION_SETS.values() if can_run(each)]
    if instructions:
        chosen = INSTRUCTION_SETS[instructions]
    elif architecture and architecture != this_architecture():
        chosen = INSTRUCTION_SETS[CROSS_COMPILED[architecture]]
    elif own:
        chosen = own[-1]
    else:
        raise ChipError(
            f"The cpu target needs Linux on x86_64 or aarch64, not {platform.machine()}."
        )
    if architecture not in (None, chosen.architecture):
        raise ChipError(f"AOE_CPU_INSTRUCTIONS is {chosen.name}, which is not for {architecture}.")
    threads = threads or available_cores()
    if chosen not in own:
        return Machine(ANY_PROCESSOR, chosen, *_TYPICAL_CACHE_BYTES, threads)
    return Machine(processor_name(), chosen, *_cache_sizes(), threads)


def can_run(instructions: InstructionSet) -> bool:
    """Return whether this machine can run code that was compiled for an instruction set."""
    cpuinfo = _cpuinfo()
    present = (cpuinfo.get("flags") or cpuinfo.get("Features", "")).split()
    has_features = all(feature.name in present for feature in instructions.features)
    return is_linux() and instructions.architecture == this_architecture() and has_features


def is_linux() -> bool:
    return sys.platform == "linux"


def this_architecture() -> str:
    return platform.machine().lower()


@cache
def processor_name() -> str:
    """Return this processor's name and model numbers.

    The numbers are needed because a virtual machine gives one name to many generations.
    """
    cpuinfo = _cpuinfo()
    numbers = (cpuinfo.get(key) for key in ("cpu family", "model", "CPU implementer", "CPU part"))
    return f"{cpuinfo.get('model name', this_architecture())} {'/'.join(filter(None, numbers))}"


@cache
def _cpuinfo() -> dict[str, str]:
    """Return the fields of the first core in `/proc/cpuinfo`."""
    first_core = _text_of(Path("/proc/cpuinfo")).partition("\n\n")[0]
    lines = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


@cache
def _cache_sizes() -> tuple[int, int, int]:
    sizes = dict(enumerate(_TYPICAL_CACHE_BYTES, 1))
    for folder in _CORES.glob("cpu0/cache/index*"):
        with suppress(ValueError):
            if _text_of(folder / "type") != "Instruction":
                kibibytes = int(_text_of(folder / "size").removesuffix("K"))
                sizes[int(_text_of(folder / "level"))] = kibibytes << 10
    return sizes[1], sizes[2], sizes[3]


def _text_of(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
