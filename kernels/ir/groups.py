"""Groups: runs of a plan's steps that are cut into pieces, so that their tensors stay in L2.

Only a group's last result leaves it. A piece is a strip of that result, with all that leads to it,
so rows that two pieces need are computed twice. Tensors outside a group keep their places, which
makes each group's cost independent of the others.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import numpy as np

from aoe.kernels.ir.plan import (
    ControlStep,
    HostStep,
    Join,
    Kernel,
    Part,
    Plan,
    PlanStep,
    PlanTensor,
)
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.ir.stored_names import stored_name
from aoe.kernels.ir.strips import Demand, Strip, cut_workload, strip_before_view
from aoe.kernels.ir.workload import Place, Workload, digest, placed

LONGEST_GROUP = 192
"""The most steps in a group. It keeps the search linear in the depth of a model."""


class Cut(NamedTuple):
    """Steps `start` to `stop` of a plan, in pieces of these sizes along an axis of their result."""

    start: int
    stop: int
    axis: int
    sizes: tuple[int, ...]

    @property
    def strips(self) -> list[Strip]:
        return [Strip(self.axis, *span) for span in pairwise(accumulate((0, *self.sizes)))]


@dataclass(frozen=True, slots=True)
class Piece:
    """One step's part in a strip of a group."""

    position: int
    result: Strip
    operands: Sequence[Demand]
    workload: Workload | None
    """It has the places of the uncut plan. A view has no workload."""
    can_start: bool
    """Whether a group that starts at this step fits L2, and keeps more there than the plan did."""


class Groups:
    """The groups that one uncut plan allows."""

    def __init__(self, plan: Plan, cache_bytes: int) -> None:
        self.plan, self._cache_bytes = plan, cache_bytes
        self._cut_workload = cache(self._cut_by_key)
        self.pieces, self.kernels = cache(self._pieces), cache(self._kernels)
        self._workloads = {key: kernel.workload for key, kernel in plan.distinct_kernels.items()}
        buffers, end = plan.buffers(), len(plan.steps)
        written = {t: position for position, step in enumerate(plan.steps) for t in step.outputs}
        self._maker = written
        self.writer = [written.get(buffer, -1) for buffer in buffers]
        """For each tensor, the step that writes its bytes."""
        self._last_read = {t: at for at, step in enumerate(plan.steps) for t in step.inputs}
        self._last_read |= dict.fromkeys(plan.outputs.values(), end)
        self._freed: dict[int, int] = {}
        for tensor, position in self._last_read.items():
            self._freed[buffers[tensor]] = max(position, self._freed.get(buffers[tensor], 0))
        changes = np.zeros(end + 2, np.int64)
        for buffer, freed in self._freed.items():
            if plan.tensors[buffer].type.place == "l2":
                nbytes = nominal(plan.tensors[buffer].nbytes)
                changes[written[buffer] + 1] += nbytes
                changes[freed + 1] -= nbytes
        self._resident = np.cumsum(changes)
        """The bytes in L2 as each step starts."""

    def earliest_start(self, stop: int) -> int:
        """Return the first step of the longest group that could end before step `stop`."""
        return self._earliest_starts[stop]

    @cached_property
    def _earliest_starts(self) -> list[int]:
        starts, never = [0], len(self.plan.steps)
        # The steps that a group cannot hold, each with the last stop for which that is so.
        outside = [(-1, never)]
        for stop, step in enumerate(self.plan.steps, 1):
            while outside[-1][1] < stop:
                outside.pop()
            start = max(outside[-1][0] + 1, stop - LONGEST_GROUP)
            starts.append(start if isinstance(step, Kernel) else stop)
            is_border = isinstance(step, HostStep | ControlStep)
            until = never if is_border else self._last_read.get(step.outputs[0], never)
            outside.append((stop - 1, until))
        return starts

    def context(self, stop: int) -> Hashable:
        """Return all that decides the groups that end here, which repeats where a model does."""
        first, steps = self.earliest_start(stop), self.plan.steps
        makers = (
            tuple(max(self._maker.get(tensor, -1) - first, -1) for tensor in step.inputs)
            for step in steps[first:stop]
        )
        return (*self._placed_signatures[first:stop], *makers, self._resident[first:stop].tobytes())

    def can_gain(self, stop: int) -> bool:
        """Return whether some group that ends here would keep a tensor from going to DRAM."""
        return self._spills_before[stop - 1] > self._spills_before[self.earliest_start(stop)]

    @cached_property
    def _spills_before(self) -> list[int]:
        return list(accumulate(map(self._spills, self.plan.steps), initial=0))

    def _spills(self, step: PlanStep) -> bool:
        return isinstance(step, Kernel) and step.workload.output.place == "dram"

    def trace(self, stop: int, strip: Strip) -> Iterator[Piece]:
        """Yield the pieces that lead to a strip, backwards while they can be cut and fit."""
        plan, first = self.plan, self.earliest_start(stop)
        output = plan.tensors[plan.steps[stop - 1].outputs[0]]
        room = self._cache_bytes - (output.nbytes if output.type.place == "l2" else 0)
        demands: dict[int, Demand] = {plan.steps[stop - 1].outputs[0]: strip}
        live, peak, gains = np.zeros(stop - first, np.int64), 0, False
        for position in reversed(range(first, stop)):
            step = plan.steps[position]
            [tensor] = step.outputs
            result = demands[tensor]
            if result is None or (cut := self._cut_step(step, result)) is None:
                return
            workload, operands = cut
            if workload is not None and position < stop - 1:
                lifetime = live[position - first : self._freed[tensor] + 1 - first]
                lifetime += workload.output.layout.nbytes
                peak, gains = max(peak, int(lifetime.max())), gains or self._spills(step)
                if peak > room:
                    return
            for operand, demand in zip(step.inputs, operands, strict=True):
                demands[operand] = _hull(demands.get(operand, demand), demand)
            can_start = gains and workload is not None and peak + self._resident[position] <= room
            yield Piece(position, result, operands, workload, can_start)

    def _cut_step(
        self, step: PlanStep, strip: Strip
    ) -> tuple[Workload | None, Sequence[Demand]] | None:
        if isinstance(step, Kernel):
            return self._cut_workload(step.workload.key, strip)
        source, result = (self.plan.tensors[t].type for t in (*step.inputs, *step.outputs))
        before = strip_before_view(source, result, strip)
        return before and (None, [before])

    def _cut_by_key(self, key: str, strip: Strip) -> tuple[Workload, list[Demand]] | None:
        return cut_workload(self._workloads[key], strip)

    def places(self, position: int, start: int, stop: int) -> tuple[Place, ...]:
        """Return where a step's inputs and output are, in the group from `start` to `stop`."""
        step, tensors = self.plan.steps[position], self.plan.tensors
        return tuple(
            "l2" if start <= self.writer[tensor] < stop - 1 else tensors[tensor].type.place
            for tensor in (*step.inputs, *step.outputs)
        )

    def _pieces(self, cut: Cut) -> list[list[Piece]] | None:
        """Return each strip's pieces in running order, or None if the cut is not allowed."""
        steps = self.plan.steps
        if not (0 <= cut.start < cut.stop <= len(steps) and len(cut.sizes) > 1):
            return None
        shape = self.plan.tensors[steps[cut.stop - 1].outputs[0]].type.shape
        if (
            not 0 <= cut.axis < len(shape)
            or min(cut.sizes) < 1
            or sum(cut.sizes) != shape[cut.axis]
        ):
            return None
        traces = []
        for strip in cut.strips:
            trace = list(islice(self.trace(cut.stop, strip), cut.stop - cut.start))
            if len(trace) < cut.stop - cut.start or not trace[-1].can_start:
                return None
            traces.append(trace[::-1])
        return traces

    def _kernels(self, cut: Cut) -> list[Kernel]:
        """Return the kernels that an allowed cut runs."""
        return [step for step in self._expanded(cut, []) if isinstance(step, Kernel)]

    def uncut_kernels(self, cut: Cut) -> list[Kernel]:
        """Return the kernels that a cut would replace."""
        return [step for step in self.plan.steps[cut.start : cut.stop] if isinstance(step, Kernel)]

    @cached_property
    def key(self) -> str:
        """A digest of what the steps compute and how they are wired, with no names or weights."""
        wiring = [(step.inputs, step.outputs) for step in self.plan.steps]
        return digest([self._placed_signatures, wiring, list(self.plan.outputs.values())])

    @cached_property
    def signatures(self) -> list[str]:
        """A digest of what each step computes, without places: they depend on the whole model."""

        def signature(step: PlanStep) -> str:
            types = [self.plan.tensors[t].type for t in (*step.inputs, *step.outputs)]
            if isinstance(step, Kernel):
                return placed(step.workload, ("dram",) * len(types)).key
            return digest([stored_name(type(step)), *((t.shape, t.dtype, t.format) for t in types)])

        return list(map(signature, self.plan.steps))

    @cached_property
    def _placed_signatures(self) -> list[str]:
        pairs = zip(self.plan.steps, self.signatures, strict=True)
        return [step.workload.key if isinstance(step, Kernel) else other for step, other in pairs]

    def cut_plan(self, cuts: Sequence[Cut]) -> Plan:
        """Return the plan with these cuts, which must be allowed and must not overlap."""
        added: list[PlanTensor] = []
        steps = list(self.plan.steps)
        for cut in sorted(cuts, reverse=True):
            steps[cut.start : cut.stop] = self._expanded(cut, added)
        return replace(self.plan, tensors=(*self.plan.tensors, *added), steps=tuple(steps))

    def _expanded(self, cut: Cut, added: list[PlanTensor]) -> list[PlanStep]:
        steps: list[PlanStep] = []
        results = [self._expand(trace, cut, added, steps) for trace in self.pieces(cut) or ()]
        last = self.plan.steps[cut.stop - 1]
        return [*steps, Join(tuple(results), last.outputs, last.origins)]

    def _expand(
        self, trace: list[Piece], cut: Cut, added: list[PlanTensor], steps: list[PlanStep]
    ) -> int:
        """Add one strip's steps, and its tensors after the plan's own. Return its result."""
        tensors, made = self.plan.tensors, dict[int, int]()

        def declare(tensor: int, strip: Strip, place: Place) -> int:
            uncut = tensors[tensor]
            added.append(PlanTensor(replace(strip.of(uncut.type), place=place), uncut.name, strip))
            return len(tensors) + len(added) - 1

        for piece in trace:
            step = self.plan.steps[piece.position]
            places = self.places(piece.position, cut.start, cut.stop)
            inputs = []
            for tensor, demand, place in zip(step.inputs, piece.operands, places, strict=False):
                source = made.get(tensor, tensor)
                held = (added[source - len(tensors)] if tensor in made else tensors[source]).strip
                if demand is not None and demand != held:
                    skipped = held.start if held else 0
                    within = Strip(demand.axis, demand.start - skipped, demand.stop - skipped)
                    part = declare(tensor, demand, place)
                    steps.append(Part((source,), (part,), step.origins, within))
                    source = part
                inputs.append(source)
            output = made[step.outputs[0]] = declare(step.outputs[0], piece.result, places[-1])
            step = replace(step, inputs=tuple(inputs), outputs=(output,))
            if isinstance(step, Kernel) and piece.workload is not None:
                step = replace(step, workload=placed(piece.workload, places))
            steps.append(step)
        return output


def traced_back(last_cut: Mapping[int, Cut], stop: int) -> list[Cut]:
    """Return the cuts of the best plan, given the cut that ends the best one up to some steps."""
    cuts = []
    while stop:
        if stop in last_cut:
            cuts.append(last_cut[stop])
            stop = last_cut[stop].start
        else:
            stop -= 1
    return cuts[::-1]


def _hull(a: Demand, b: Demand) -> Demand:
    if a is None or b is None or a.axis != b.axis:
        return None
    return Strip(a.axis, min(a.start, b.start), max(a.stop, b.stop))
