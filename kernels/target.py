"""A target: a machine's identity, its hardware, and the four roles through which it is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from aoe.kernels.errors import EmptySpaceError
from aoe.kernels.hardware import Hardware
from aoe.kernels.ir.workload import Workload
from aoe.kernels.lowering import Lowering
from aoe.kernels.margins import Margins, Work
from aoe.kernels.packager import Loader, Packager
from aoe.kernels.runner import Runner, Timed, TimeSource
from aoe.kernels.space import Space


class Target(Timed, Protocol):
    """A machine that kernels run on."""

    @property
    def name(self) -> str:
        """The name that reports show, and that its bank records carry."""

    @property
    def structure(self) -> str:
        """A digest of what decides which schedules are legal. Records of another do not apply."""

    @property
    def stamp(self) -> str:
        """A digest of what else decides their cost. Records of another are costed again."""

    @property
    def description(self) -> dict[str, Any]:
        """The JSON from which the registry restores this target. Its "kind" names the kind."""

    @property
    def hardware(self) -> Hardware: ...

    @property
    def lowering(self) -> Lowering: ...

    def space(self, workload: Workload) -> Space: ...

    def has_schedule(self, workload: Workload) -> bool:
        """Return whether any schedule of a workload is legal."""
        try:
            self.space(workload).default()
        except EmptySpaceError:
            return False
        return True

    @property
    def runner(self) -> Runner: ...

    @property
    def packager(self) -> Packager: ...

    @property
    def loader(self) -> Loader | None:
        """What loads a compiled model's library, if the packager has a linker."""
        return None

    def with_cores(self, count: int) -> Target:
        """Return the same machine, using `count` cores. Raises `ChipError` if it has fewer."""

    def margins(self, work: Work, total_us: float) -> Margins:
        """Return how far a real machine may be from the time of a plan, if that is simulated."""
        return Margins()

    def on_this_machine(self) -> Target:
        """Return the target that really runs a model here, if it was compiled somewhere else."""
        return self


class Environment(Protocol):
    """This machine's settings, which are no part of a target's description."""

    def compile_cache_folder(self) -> Path: ...

    def compile_cache_limits(self) -> tuple[int | None, float]: ...

    def c_compiler(self) -> tuple[str, ...]: ...

    def cpu_instructions(self, known: Sequence[str]) -> str | None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Kind:
    """A family of targets, as the registry knows it before any of them is made."""

    presets: Callable[[], Sequence[str]]
    """Lists the values of `soc_version` that name one of these targets."""
    is_preset: Callable[[str], bool]
    """Also accepts other spellings."""
    find: Callable[[str, str | None, Environment], Target]
    """Makes a target from `soc_version` and the host's architecture. Raises `ChipError`."""
    restore: Callable[[dict[str, Any], Environment], Target]
    """Makes a target from its description. Raises `ChipError`."""
    timing: TimeSource
    """Where the times that tuning banks come from."""
    half_type: Literal["float16", "bfloat16"] | None = None
    """The 16-bit type that `precision_mode` can ask for."""
    has_libraries: bool = False
    """Whether its packager has a linker, so that a compile can write a shared library."""
    identify: Callable[[Environment], Any] = lambda environment: None
    """Returns, quickly, JSON data that changes with whatever of this machine a compile uses."""
