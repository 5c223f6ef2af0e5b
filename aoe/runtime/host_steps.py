"""Runs the host's steps of a compiled model, with the settings that they were timed with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import HostStep, Plan

if TYPE_CHECKING:
    from aoe.frontend.host.evaluator import HostSession

_MAX_THREADS = 256


def host_threads(threads: int, regions: int) -> int:
    """Return the threads for each of a model's long regions, whose sessions do not share any."""
    return max(min(threads, _MAX_THREADS // max(regions, 1)), 1)


class HostRunner:
    """Runs one host step. Its session is loaded at the first run, and keeps the weights."""

    def __init__(
        self, step: HostStep, plan: Plan, weights: Mapping[int, Array], threads: int
    ) -> None:
        self._program, self._threads = step.program, threads
        self._weights = {
            position: weights[tensor].reshape(plan.tensors[tensor].type.shape)
            for position, tensor in enumerate(step.inputs)
            if tensor in weights
        }
        self.operands = [tensor for tensor in step.inputs if tensor not in weights]
        """The tensors that `run` takes."""

    def run(self, operands: Sequence[Any]) -> list[Any]:
        return self._session.run(operands)

    @cached_property
    def _session(self) -> HostSession:
        from aoe.frontend.host.evaluator import HostSession  # Most models need no ONNX to run.

        if (cost := self._program.cost) is None:
            return HostSession(self._program, self._weights, self._threads)
        threads = self._threads if cost.is_threaded else 1
        return HostSession(self._program, self._weights, threads, optimize=cost.is_optimized)


def host_runners(plan: Plan, weights: Mapping[int, Array], threads: int) -> dict[int, HostRunner]:
    """Return a runner for each of a plan's host steps, by the step's `id`."""
    steps = plan.host_steps
    long = sum(step.program.cost is None or step.program.cost.is_threaded for step in steps)
    return {id(s): HostRunner(s, plan, weights, host_threads(threads, long)) for s in steps}
