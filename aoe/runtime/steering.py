"""Carries out the steps that open and close branches and loops, for every executor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aoe.errors import InputError
from aoe.kernels.ir.control import Branch, Merge, Repeat
from aoe.kernels.ir.flow import TOP, Flow
from aoe.kernels.ir.plan import ControlStep


class Steering:
    """The state of one run's branches and loops.

    `read` gives a tensor's value, and `memory` the array in which a result is to be stored.
    `give` makes a branch's result the result of its `If`.
    """

    def __init__(
        self,
        flow: Flow,
        read: Callable[[int], Any],
        memory: Callable[[int], Any],
        give: Callable[[int, int], None],
    ) -> None:
        self._flow, self._read, self._memory, self._give = flow, read, memory, give
        self.entered = {TOP}
        """The scopes whose steps are to run."""
        self._rounds: dict[int, int] = {}

    def carry_out(self, position: int, step: ControlStep) -> int:
        """Carry out a step, and return the position of the one to go on after."""
        control = step.control
        if isinstance(control, Branch):
            if self._read(step.inputs[0]).item() == control.when:
                self.entered.add(position)
            elif control.otherwise:
                raise InputError(control.otherwise)
        elif isinstance(control, Merge):
            self._merge(position, step)
        elif isinstance(control, Repeat):
            self.entered.add(position)
            self._start_round(position, 0, step.inputs)
        else:
            return self._end_round(position, step)
        return position

    def _merge(self, position: int, step: ControlStep) -> None:
        is_first = self._flow.closed[position][0] in self.entered
        sources = step.inputs[1:] if is_first else step.inputs[len(step.outputs) + 2 :]
        for source, result in zip(sources, step.outputs, strict=False):
            self._give(source, result)

    def _start_round(self, start: int, number: int, states: tuple[int, ...]) -> None:
        step, loop = self._flow.plan.steps[start], self._flow.loops[start]
        self._rounds[start] = number
        # All are read before any is written, since one state may become another.
        values = [self._read(tensor).copy() for tensor in states[: loop.states]]
        scanned = step.inputs[loop.states : loop.first_alias()]
        values += [self._strip(self._read(tensor), start) for tensor in scanned]
        for tensor, value in zip(step.outputs, [number, *values], strict=False):
            self._memory(tensor)[...] = value

    def _end_round(self, position: int, step: ControlStep) -> int:
        [start] = self._flow.closed[position]
        loop, pairs = self._flow.loops[start], list(zip(step.inputs[1:], step.outputs, strict=True))
        for source, result in pairs[loop.states :]:
            self._strip(self._memory(result), start)[...] = self._read(source)
        if (number := self._rounds[start] + 1) < loop.count:
            self._start_round(start, number, step.inputs[1:])
            return start
        for source, result in pairs[: loop.states]:
            self._memory(result)[...] = self._read(source)
        return position

    def _strip(self, whole: Any, start: int) -> Any:
        loop, number = self._flow.loops[start], self._rounds[start]
        index, rows = (
            loop.count - 1 - number if loop.backwards else number,
            len(whole) // loop.count,
        )
        return whole[index * rows : (index + 1) * rows]
