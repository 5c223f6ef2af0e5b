"""Finds which steps of a plan lie in which branch or loop, and how often each runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from aoe.kernels.ir.control import Branch, Collect, Merge, Repeat
from aoe.kernels.ir.plan import ControlStep, Plan

TOP = -1
"""The scope of the steps that are in no branch and no loop."""


class Flow:
    """The nesting of a plan's steps. A *scope* is the position of the step that opens it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.scopes: list[int] = []
        """The innermost scope around each step. A step that opens or closes one is outside it."""
        self.closed: dict[int, list[int]] = {}
        """The scopes that each closing step closes, by its position."""
        self.loops: dict[int, Repeat] = {}
        self.untimed: set[int] = set()
        """The branches that no sample takes."""
        held_in: dict[int, int] = {}
        for position, step in enumerate(plan.steps):
            control = step.control if isinstance(step, ControlStep) else None
            scope = max((held_in.get(tensor, TOP) for tensor in step.inputs), default=TOP)
            if isinstance(control, Merge | Collect):
                tokens = step.inputs[:: len(step.outputs) + 1]
                self.closed[position] = [held_in[token] for token in tokens]
                scope = self.scopes[self.closed[position][0]]
            if isinstance(control, Repeat):
                self.loops[position] = control
            if isinstance(control, Branch) and not control.is_timed:
                self.untimed.add(position)
            self.scopes.append(scope)
            opens = isinstance(control, Branch | Repeat)
            held_in.update(dict.fromkeys(step.outputs, position if opens else scope))

    @property
    def has_choice(self) -> bool:
        """Whether the inputs decide which steps run."""
        return any(len(scopes) > 1 for scopes in self.closed.values())

    @property
    def times_slower_branch(self) -> bool:
        """Whether some `If` counts as its slower branch, since no samples rule either out."""
        return any(len(set(scopes) - self.untimed) > 1 for scopes in self.closed.values())

    def uses(self) -> list[tuple[int, ...]]:
        """Return the tensors that need their memory at each step."""
        uses = [(*step.inputs, *step.outputs) for step in self.plan.steps]
        for end, (start, *_) in self.closed.items():
            if start in self.loops:
                # Every round reads the loop's operands, and writes a part of its results.
                uses[end] += uses[start]
                uses[start] += self.plan.steps[end].outputs
        return uses

    def runs(self, step_us: Sequence[float], *, any_branch: bool = False) -> list[int]:
        """Return how often each step runs if every `If` takes its slower branch.

        `step_us` has the time of one run of each step. A branch that no sample takes is passed
        over, but for `any_branch`.
        """
        total_us: dict[int, float] = defaultdict(float)
        rounds: dict[int, int] = defaultdict(int)
        for position, (scope, us) in enumerate(zip(self.scopes, step_us, strict=True)):
            total_us[scope] += us
            if position in self.closed:
                timed = [s for s in self.closed[position] if any_branch or s not in self.untimed]
                slower = max(timed or self.closed[position], key=total_us.__getitem__)
                rounds[slower] = self.loops[slower].count if slower in self.loops else 1
                total_us[scope] += rounds[slower] * total_us[slower]
        runs: list[int] = []
        for scope in self.scopes:
            runs.append(1 if scope == TOP else runs[scope] * rounds[scope])
        return runs
