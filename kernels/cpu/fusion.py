"""Fusion: which steps make one kernel, and how a kernel is cut into a chain of stages.

A chain can take a strip of lines through all its stages in one go. There are two kinds: a depthwise
convolution with the convolutions around it, and attention.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.stages.loop_nest import is_loop_nest
from aoe.kernels.cpu.stages.window import image_slides
from aoe.kernels.cpu.stages.winograd import suits_winograd
from aoe.kernels.ir.formats import Format
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.primitives import Conv, Map, MatMul, Reduce, Slide
from aoe.kernels.ir.sizes import nominal, smallest
from aoe.kernels.ir.workload import WEIGHT_PLACES, TensorType, Workload

FROM_STAGE_BEFORE, FOR_STAGE_AFTER = -1, -2

_CHAINS = (
    ("pointwise", "depthwise"),
    ("convolution", "depthwise"),
    ("depthwise", "pointwise"),
    ("pointwise", "depthwise", "pointwise"),
    ("convolution", "depthwise", "pointwise"),
    ("attention", "rows"),
    ("attention", "rows", "attention"),
)


@dataclass(frozen=True, slots=True)
class Link:
    """The part of a kernel that one stage computes."""

    workload: Workload
    operands: tuple[int, ...]
    """For each input, its number among the kernel's inputs, or `FROM_STAGE_BEFORE`."""

    @property
    def lines(self) -> int:
        """The number of lines in one image of the result, or in one matrix."""
        return self.workload.output.shape[-2]

    @property
    def all_lines(self) -> int:
        """The number of lines in the whole batch."""
        shape = self.workload.output.shape
        return shape[0] * self.lines if self._conv else prod(shape[:-1])

    @property
    def line_bytes(self) -> int:
        result = self.workload.output
        return result.layout.itemsize * result.shape[-1] * (result.shape[1] if self._conv else 1)

    @property
    def slide(self) -> Slide:
        """How this stage's window moves over the lines of the stage before."""
        return self._conv.slides[0] if self._conv else Slide()

    @property
    def _conv(self) -> Conv | None:
        return head if isinstance(head := self.workload.head.primitive, Conv) else None


def fuses(workload: Workload, machine: Machine) -> bool:
    """Return whether the steps should run as one kernel.

    Convolutions are chained only if what passes between them would not stay in L2 anyway.
    """
    if any(isinstance(step.primitive, Handwritten) for step in workload.steps):
        return False
    if (links := links_of(workload)) is None:
        return False
    is_conv_chain = len(links) > 1 and isinstance(workload.head.primitive, Conv)
    return (
        not is_conv_chain or 2 * nominal(links[0].workload.output.layout.nbytes) > machine.l2_bytes
    )


def links_of(workload: Workload) -> list[Link] | None:
    """Cut a workload into its stages. Returns None if the steps do not make one kernel."""
    starts = [0]
    for position, step in enumerate(workload.steps[1:], 1):
        follows_gemm = isinstance(workload.steps[starts[-1]].primitive, Conv | MatMul)
        if isinstance(step.primitive, Conv | MatMul) or (
            follows_gemm and isinstance(step.primitive, Reduce)
        ):
            starts.append(position)
    if len(starts) == 1:
        links = [Link(workload, tuple(range(len(workload.inputs))))]
    else:
        cut = [_link(workload, *span) for span in pairwise([*starts, len(workload.steps)])]
        links = [link for link in cut if link]
        if len(links) < len(cut) or tuple(map(_kind_of, links)) not in _CHAINS:
            return None
    return links if all(_is_one_stage(link.workload) for link in links) else None


def held_lines(links: Sequence[Link], strip: int) -> list[int]:
    """Return how many lines each stage must hold to compute one strip of the last stage."""
    counts = [strip]
    for before, link in reversed(list(pairwise(links))):
        counts.insert(
            0, smallest((counts[0] - 1) * link.slide.stride + link.slide.reach, before.lines)
        )
    return counts


def _link(whole: Workload, start: int, stop: int) -> Link | None:
    """Return a range of steps as a stage, or None if they cannot follow the stage before."""
    first, last = len(whole.inputs) + start, len(whole.inputs) + stop - 1
    steps = whole.steps[start:stop]
    outside = list(dict.fromkeys(v for step in steps for v in step.arguments if v < first))
    passed = [value for value in outside if value >= len(whole.inputs)]
    if passed != ([first - 1] if start else []):
        return None
    # Only a stage that works line by line may read the lines anywhere but as its first operand.
    readers = [value for step in steps for value in step.arguments if value in passed]
    if passed and (
        steps[0].arguments[0] != first - 1
        or (len(readers) > 1 and not isinstance(steps[0].primitive, Reduce))
    ):
        return None
    format: Format = "NHWC" if isinstance(whole.head.primitive, Conv) else "ND"

    def between(value: int) -> TensorType:
        return TensorType(whole.shapes[value], whole.dtypes[value], format)

    number = {value: at for at, value in enumerate([*outside, *range(first, last + 1)])}
    workload = Workload(
        tuple(between(value) if value in passed else whole.inputs[value] for value in outside),
        tuple(replace(step, arguments=tuple(number[v] for v in step.arguments)) for step in steps),
        whole.output if stop == len(whole.steps) else between(last),
    )
    return Link(workload, tuple(FROM_STAGE_BEFORE if v in passed else v for v in outside))


def _kind_of(link: Link) -> str | None:
    """Return the word for this stage in `_CHAINS`, or None if no chain can hold it."""
    workload, head = link.workload, link.workload.head.primitive
    shapes, result = workload.argument_shapes(workload.head), workload.output.shape
    if isinstance(head, Reduce):
        return "rows" if head.axes == (len(result) - 1,) and shapes[0] == result else None
    if not isinstance(head, Conv | MatMul):
        return None
    has_weights = workload.inputs[workload.head.arguments[1]].place in WEIGHT_PLACES
    if isinstance(head, MatMul):
        keeps_rows = not head.transpose_a and shapes[0][:-1] == result[:-1]
        return "attention" if keeps_rows and not has_weights else None
    if len(head.slides) != 2 or not has_weights or suits_winograd(workload):
        return None
    if shapes[0][1] != shapes[1][1]:
        return "depthwise" if image_slides(workload) else None
    return "pointwise" if head.slides == (Slide(), Slide()) else "convolution"


def _is_one_stage(workload: Workload) -> bool:
    if not isinstance(workload.head.primitive, Conv | MatMul):
        return is_loop_nest(workload)
    only_maps = all(isinstance(step.primitive, Map) for step in workload.steps[1:])
    return only_maps and set(workload.shapes[len(workload.inputs) :]) == {workload.output.shape}
