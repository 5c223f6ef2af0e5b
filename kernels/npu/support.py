"""Which steps can run as one kernel, and in which formats."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate
from math import prod

from aoe.kernels.formats import FRACTAL_ROWS, Format, Shape, is_float, layout_of
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.vector.problem import VectorProblem, domain_of
from aoe.kernels.npu.vector.tiling import VectorTiling
from aoe.kernels.primitives import (
    Concat,
    Conv,
    Gather,
    Map,
    MatMul,
    Pad,
    Reduce,
    Slice,
    Slide,
    Transpose,
    Window,
)
from aoe.kernels.target import FormatChoice
from aoe.kernels.workload import TensorType, Workload

_MOST_SIDES = 6
"""Each one takes a buffer, and so makes every tile smaller."""
_BLOCKED: dict[Format, int] = {"NC1HWC0": 3, "FRACTAL_NZ": 2}
"""The least rank for each."""


def uses_cube(workload: Workload) -> bool:
    return isinstance(workload.head.primitive, Conv | MatMul)


def fuses(workload: Workload, chip: Chip) -> bool:
    """Maps follow anything. Reductions follow vector work, if whole rows fit or can be folded."""
    head, *others = workload.steps
    result = workload.shapes[len(workload.inputs)]
    own = () if isinstance(head.primitive, Map | Reduce) else head.arguments
    sides = [x for i, x in enumerate(workload.inputs) if i not in own and x.place != "register"]
    kinds = Map if uses_cube(workload) else Map | Reduce
    if len(sides) > _MOST_SIDES or not all(isinstance(step.primitive, kinds) for step in others):
        return False
    if own and domain_of(workload) != result:
        return False
    reduces = [step.primitive for step in others if isinstance(step.primitive, Reduce)]
    if isinstance(head.primitive, Concat) and any(head.primitive.axis in r.axes for r in reduces):
        return False
    if uses_cube(workload):
        return _blockable(workload.output)
    return _fits(workload, chip, ["ND"] * len(workload.inputs), "ND")


def format_choices(workload: Workload, chip: Chip) -> list[FormatChoice]:
    if uses_cube(workload):
        return _cube_choices(workload, chip)
    head, rank = workload.head, len(workload.output.shape)
    blocked = [format for format, least in _BLOCKED.items() if rank >= least]
    choices: list[FormatChoice] = [((("ND",),) * len(workload.inputs), "ND")]
    for format in blocked if all(map(_blockable, workload.inputs)) else ():
        inputs = tuple(_formats_beside(operand, format) for operand in workload.inputs)
        if isinstance(head.primitive, Transpose):
            inputs = tuple((format if i == 0 else "ND",) for i in range(len(inputs)))
            choice: FormatChoice = (inputs, "ND")
        elif _blockable(workload.output) and _keeps_blocks(workload, format):
            choice = (inputs, format)
        else:
            continue
        if _fits(workload, chip, [formats[-1] for formats in inputs], choice[1]):
            choices.append(choice)
    # Pooling in rows wastes most lanes of the vector unit, so it would rather have channels there.
    prefers_blocks = isinstance(head.primitive, Window)
    return sorted(choices, key=lambda choice: prefers_blocks and choice[1] == "ND")


def _cube_choices(workload: Workload, chip: Chip) -> list[FormatChoice]:
    head = workload.head
    outputs: list[Format]
    if isinstance(head.primitive, Conv):
        operands: list[tuple[Format, ...]] = [("NC1HWC0",), ("FRACTAL_Z",)]
        outputs = ["NC1HWC0"]
    else:
        # Cores with a FixPipe can also turn rows into fractals as they load them.
        converts = chip.cores.fixpipe
        operands = [
            ("FRACTAL_NZ", "ND") if converts else _formats_beside(workload.inputs[v], "FRACTAL_NZ")
            for v in head.arguments
        ]
        takes_rows = converts or _is_vector(workload.output.shape)
        outputs = ["ND", "FRACTAL_NZ"] if takes_rows else ["FRACTAL_NZ"]
    own = dict(zip(head.arguments, operands, strict=True))
    return [
        (tuple(own.get(i) or _formats_beside(x, out) for i, x in enumerate(workload.inputs)), out)
        for out in outputs
    ]


def _formats_beside(operand: TensorType, format: Format) -> tuple[Format, ...]:
    """How an operand may come to a kernel that works in `format`."""
    if format == "ND" or not operand.shape or not _blockable(operand):
        return ("ND",)
    return ("ND", format) if _is_vector(operand.shape) else (format,)


def _is_vector(shape: Shape) -> bool:
    return prod(shape) == max(shape, default=1)


def _blockable(tensor: TensorType) -> bool:
    """A block of single bytes has 32 lanes, which tiles of 16 would cut."""
    return tensor.layout.itemsize > 1


def _keeps_blocks(workload: Workload, format: Format) -> bool:
    """Whether the head moves whole blocks, and nothing across their lanes or rows."""
    head = workload.head
    layout = layout_of(workload.output.shape, "float16", format)
    axes = [axis for axis in (layout.lane_axis, layout.row_axis) if axis is not None]
    match head.primitive:
        case Gather():
            return False
        case Window(_, slides):
            return all(slides[axis] == Slide() for axis in axes)
        case Pad(before):
            return all(before[axis] % FRACTAL_ROWS == 0 for axis in axes)
        case Slice(starts, steps):
            return all(steps[axis] == 1 and starts[axis] % FRACTAL_ROWS == 0 for axis in axes)
        case Concat(axis) if axis in axes:
            starts = tuple(accumulate(shape[axis] for shape in workload.argument_shapes(head)))
            return all(start % FRACTAL_ROWS == 0 for start in starts[:-1])
    return True


def _fits(workload: Workload, chip: Chip, inputs: list[Format], output: Format) -> bool:
    """Whether the smallest tile fits the UB, even if tensors in rows keep the model's own type."""

    def worst(tensor: TensorType, format: Format) -> TensorType:
        is_own = format == "ND" and is_float(tensor.dtype) and tensor.place != "register"
        return replace(tensor, format=format, dtype="float64" if is_own else tensor.dtype)

    operands = tuple(map(worst, workload.inputs, inputs))
    problem = VectorProblem(
        Workload(operands, workload.steps, worst(workload.output, output)), chip
    )
    least = dict.fromkeys(problem.loops.split_knobs.values(), 1) | {"buffers": 1}
    tiling = VectorTiling(problem, least | {f"tile_{axis}": 1 for axis in problem.order})
    return bool(tiling.memory["UB"] <= chip.capacity("UB"))
