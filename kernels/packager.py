"""The Packager role: what a compiled model stores, and how it is loaded and run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.sizes import Sizes, Symbol
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule

Executable: TypeAlias = Callable[[Sequence[Array]], Array]
"""One kernel, which takes and gives arrays in their stored formats."""
Schedules: TypeAlias = Mapping[str, Schedule]
"""The schedule of each of a plan's kernels, by its workload's key."""
InputAxes: TypeAlias = Mapping[str, Sequence[int | Symbol]]
"""For each input that has open sizes, the size or the symbol of each axis."""

LOSS_WORTH_SHARING = 1.15
"""A gear's kernel may be slower by this factor, so that its weights are not packed twice."""


class Wish(NamedTuple):
    """A point at which an open kernel is to have a schedule, with the bank's if there is one."""

    point: Sizes
    record: Schedule | None = None
    share_of_default: float = 1
    """The record's time over the default's."""


class Bucket(NamedTuple):
    """A kernel's schedule for the sizes around one point."""

    point: Sizes
    schedule: Schedule
    is_tuned: bool


@dataclass(frozen=True, slots=True)
class OpenPlan:
    """A plan whose shapes are open, with all that its library is made from."""

    plan: Plan
    symbols: tuple[str, ...]
    """The names of the open sizes, in the order in which the library takes them."""
    buckets: Mapping[str, Sequence[Bucket]]
    """Each kernel's buckets, by its workload's key. A kernel of fixed shapes has one."""
    lifetimes: Mapping[int, tuple[int, int]]
    """The first and the last step that needs each tensor of the arena, ordered by the first."""


class Packager(Protocol):
    """Turns schedules into something that runs."""

    linker: Linker | None = None
    """Without one, a compiled model stores only schedules, and runs one `executable` at a time."""

    def executable(self, workload: Workload, schedule: Schedule) -> Executable:
        """Build one kernel that Python can call."""

    def listing(self, workload: Workload, schedule: Schedule) -> str:
        """Return a kernel's code, as text for people."""

    def workspace_bytes(self, plan: Plan, schedules: Schedules) -> int:
        """Return the memory that a plan needs beside its weights and tensors."""


class Engine(Protocol):
    """A loaded library, with its weights packed and its threads started."""

    @property
    def only_packed(self) -> Sequence[int]:
        """The weights that no kernel reads, now that they are packed."""

    @property
    def value_count(self) -> int:
        """How many values an open plan works out from its sizes."""

    def lay_out(self, symbols: Array, values: Array, arena: int, addresses: Array) -> int:
        """Fill `values` for these open sizes, and `addresses` for an arena that starts at `arena`.

        Returns the bytes that the arena must have. `addresses` has one place beyond the tensors.
        """

    def execute(
        self, addresses: Array, first: int, last: int, us: Array | None = None
    ) -> int | None:
        """Run a range of the plan's kernels on the tensors at `addresses`, adding times to `us`.

        Returns the number of the kernel that met an index out of range, if any did.
        """


class Standalone(NamedTuple):
    """A model as a shared library and a header, for C programs."""

    library: bytes
    header: str


class Linker(Protocol):
    """Makes one library of machine code from a whole plan, which the compiled model stores."""

    def link(self, plan: Plan, schedules: Schedules) -> bytes:
        """Return the library."""

    def buckets(self, workload: Workload, wishes: Sequence[Wish]) -> list[Bucket]:
        """Choose a kernel's schedule at each point, the likeliest first. Nothing is measured."""

    def packing_like(
        self, workload: Workload, own: Schedule, others: Mapping[Workload, Schedule]
    ) -> Schedule:
        """Return a schedule that can use the weights as these kernels pack them: `own`, if it can.

        Otherwise it is the best untuned one, unless that would be much slower than the default.
        """

    def rivals(self, workload: Workload, schedule: Schedule) -> list[Schedule]:
        """Return schedules of other kinds that may be faster inside a model, the best first."""

    def link_open(self, opened: OpenPlan) -> bytes:
        """Return a library that runs at any sizes."""

    def export(
        self,
        plan: Plan,
        schedules: Schedules,
        weights: Mapping[int, Array],
        offsets: Mapping[int, int],
        arena_bytes: int,
        name: str,
    ) -> Standalone:
        """Return a library that holds the weights too. `offsets` places tensors in the arena."""

    def export_open(
        self, opened: OpenPlan, weights: Mapping[int, Array], axes: InputAxes, name: str
    ) -> Standalone:
        """Return such a library for a plan with open shapes."""


class Loader(Protocol):
    """Loads a linker's library. It stands apart, so that running imports no code generator."""

    def incompatibility(self) -> str | None:
        """Return why this machine cannot run the library and what to do, or None if it can."""

    def load(
        self,
        library: bytes,
        addresses: Array,
        threads: int,
        cores: Sequence[int] | None,
        on_packed: Callable[[int], None],
        others: Sequence[Engine],
    ) -> Engine:
        """Load the library, given the weights' addresses, and pin its threads to `cores`.

        `on_packed` is told of each weight that has just been read, by any of those threads.
        A weight that one of the `others` has packed alike, from the same address, is shared.
        """
