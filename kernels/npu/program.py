"""The tile program: copies, cube and vector instructions, and the flags between their pipes.

Instructions name sizes and never positions; loops supply those. So one body serves every tile of
its size, and a program stays small however large its operator is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from aoe.kernels.ir.counting import Quantity
from aoe.kernels.ir.formats import BLOCK_BYTES, FRACTAL_ROWS, Shape
from aoe.kernels.ir.primitives import Reduce
from aoe.kernels.ir.workload import TensorType
from aoe.kernels.npu.access import Access
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.chip import Memory
from aoe.kernels.npu.grid import Grid


class Pipe(IntEnum):
    """In-order queues that run at the same time. The scalar unit feeds the others."""

    S = 0
    MTE2 = 1
    MTE1 = 2
    M = 3
    V = 4
    MTE3 = 5
    FIX = 6
    VECTOR_MTE2 = 7
    """The loads of a separate vector core."""


@dataclass(eq=False, slots=True)
class Buffer:
    """Room in a memory: one slot, or two for double buffering. Freeing one moves on to the next."""

    name: str
    memory: Memory
    slot_bytes: int
    slots: int = 1


@dataclass(eq=False, slots=True)
class BufferPlan:
    """The size that a buffer needs, under one schedule or under each of a table of them."""

    name: str
    memory: Memory
    slot_bytes: Quantity
    slots: Quantity = 1

    def allocate(self) -> Buffer:
        """Return the buffer of a single schedule."""
        return Buffer(self.name, self.memory, int(self.slot_bytes), int(self.slots))


def memory_use(buffers: Iterable[Buffer | BufferPlan]) -> dict[Memory, Quantity]:
    """Add up the bytes that the buffers take in each memory."""
    used: dict[Memory, Quantity] = {}
    for buffer in buffers:
        used[buffer.memory] = used.get(buffer.memory, 0) + buffer.slot_bytes * buffer.slots
    return used


@dataclass(eq=False, slots=True)
class Load:
    """Copies a tile from global memory to a buffer. `indices` pick the positions on one axis."""

    source: Access
    target: Buffer
    extents: Shape
    stored_as: Access
    indices: Access | None = None


@dataclass(eq=False, slots=True)
class Store:
    """Copies a tile from a buffer to global memory."""

    source: Buffer
    target: Access
    extents: Shape
    adds: bool = False
    """Whether it is an atomic add, by which cores that split K sum their parts."""


@dataclass(frozen=True, slots=True)
class Matrix:
    """How a cube operand's tile in L1 is read as fractals of 16 rows by 32 bytes."""

    access: Access
    depth_axis: int
    """The loop axis that is summed over."""
    is_transposed: bool = False
    """Whether the stored rows run along the depth."""
    window: Shape = ()
    dilations: Shape = ()
    """A convolution's input is unfolded (im2col) on the way."""
    padding: int | None = None
    """The tensor of one element that stands around that input, if zero does not."""

    @property
    def lanes(self) -> int:
        """The depth of one fractal, which is 32 bytes."""
        return BLOCK_BYTES // self.access.layout.itemsize


@dataclass(eq=False, slots=True)
class Unfold:
    """Copies a tile from L1 to L0A or L0B, as fractals."""

    source: Buffer
    target: Buffer
    matrix: Matrix
    extents: Shape
    rows: int
    """The rows of the result, padding included."""


@dataclass(eq=False, slots=True)
class Begin:
    """Starts an accumulator in L0C. Its rows are `images`, each padded to whole fractals."""

    target: Buffer
    result: Access
    extents: Shape
    column_axis: int
    images: int
    rows: int


@dataclass(eq=False, slots=True)
class Mmad:
    """Multiplies the matrices in L0A and L0B on the cube, and adds the result to L0C."""

    left: Buffer
    right: Buffer
    target: Buffer
    rows: int
    columns: int
    depth: int
    lanes: int = FRACTAL_ROWS
    """The depth that the cube takes in a cycle."""


@dataclass(eq=False, slots=True)
class Copy:
    """Copies part of one buffer's tile to another buffer."""

    source: Buffer
    target: Buffer
    tile: Access
    extents: Shape


@dataclass(eq=False, slots=True)
class Fill:
    """Sets every element of a tile to one value."""

    target: Buffer
    tile: Access
    extents: Shape
    value: float


@dataclass(eq=False, slots=True)
class Compute:
    """Runs a chain of vector instructions. With `fold`, its result is reduced into the target."""

    chain: Chain
    sources: tuple[Buffer | int, ...]
    """For each input of the chain: a buffer, or the number of a tensor in a register."""
    target: Buffer
    tile: Access
    extents: Shape
    fold: Reduce | None = None


@dataclass(eq=False, slots=True)
class FixPipe:
    """Copies from L0C to global memory, and applies a simple chain on the way."""

    chain: Chain
    sources: tuple[Buffer | int, ...]
    target: Access
    extents: Shape
    adds: bool = False


Operation: TypeAlias = Load | Store | Unfold | Begin | Mmad | Copy | Fill | Compute | FixPipe


@dataclass(eq=False, slots=True)
class Instruction:
    """Waits for flags, does its operation, if any, then sets flags.

    Each buffer has two flags: "filled" goes forwards to its reader, "free" back to its writer.
    """

    pipe: Pipe
    operation: Operation | None = None
    wait_free: tuple[Buffer, ...] = ()
    wait_filled: tuple[Buffer, ...] = ()
    set_filled: tuple[Buffer, ...] = ()
    set_free: tuple[Buffer, ...] = ()


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` for `count` tiles of size `step`, from `start` within the enclosing tile."""

    axis: int
    start: int
    step: int
    count: int
    body: Body


Body: TypeAlias = tuple[Instruction | Loop, ...]


@dataclass(frozen=True, eq=False)
class Phase:
    """Work that cores do side by side. All of them finish before the next phase starts."""

    grid: Grid[int]
    buffers: tuple[Buffer, ...]
    body_of: Callable[[int], Body]
    """Returns the program of a core, given its number."""
    output: Access
    vector_units: int = 1
    """How many vector cores work on each instruction."""
    busiest: tuple[int, ...] = (0,)
    """No core has more to do than the busiest of these."""
    gathered: Callable[[int], Body] | None = None
    """Gives the outline of a core that has many blocks."""
    spilled_bytes: float = 0.0
    """The partial sums that pass through DRAM because L2 cannot hold them."""
    is_matmul: bool = False
    """A matmul is a library's loop, whose bookkeeping takes the scalar unit's time."""

    def outline_of(self, core: int) -> Body:
        """Return a core's instructions, for timing them or checking their flags.

        Equal blocks may be gathered in a loop that does not move, so it cannot be executed.
        """
        return (self.gathered or self.body_of)(core)


@dataclass(frozen=True, eq=False)
class Program:
    """A whole kernel, as phases that run one after another."""

    tensors: tuple[TensorType, ...]
    """The types of the inputs, then that of the output."""
    phases: tuple[Phase, ...]
    workspace: TensorType | None = None
    """The tensor of partial sums, which is cleared before the first phase."""
    sharers: int = 1
    """How many cores add to each of its elements."""
    conversions: tuple[tuple[int, Program], ...] = ()
    """Inputs, by number, with the programs that first bring them to their types in `tensors`."""

    @property
    def all_phases(self) -> tuple[Phase, ...]:
        """The phases of the conversions, and then the kernel's own."""
        return (*(p for _, each in self.conversions for p in each.phases), *self.phases)

    @property
    def workspace_bytes(self) -> int:
        """The global memory that the partial sums and the converted inputs take."""
        converted = [self.tensors[tensor] for tensor, _ in self.conversions]
        return sum(each.layout.nbytes for each in (self.workspace, *converted) if each)


def operations(body: Body) -> list[tuple[Operation, int]]:
    """List each operation, with the number of times that it runs from its place in the body."""
    found: list[tuple[Operation, int]] = []
    _list_operations(body, 1, found)
    return found


def _list_operations(body: Body, repeats: int, found: list[tuple[Operation, int]]) -> None:
    for item in body:
        if isinstance(item, Loop):
            _list_operations(item.body, repeats * item.count, found)
        elif item.operation is not None:
            found.append((item.operation, repeats))
