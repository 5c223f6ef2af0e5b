"""Works out the branches that inputs take, where small inputs alone decide, with no run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from aoe.kernels.errors import KernelError
from aoe.kernels.ir.control import Branch
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import ControlStep, Kernel, Plan, View

_MOST_ELEMENTS = 64


def decided_branches(plan: Plan, inputs: Mapping[str, Any]) -> list[tuple[Branch, bool]]:
    """Return the branches whose conditions follow from small inputs, and whether each is taken.

    Those inside a branch that is not taken are left out.
    """
    known = {
        plan.inputs[name]: x for name, x in inputs.items() if _is_small(plan, plan.inputs[name])
    }
    decided = []
    for step in plan.steps:
        if isinstance(step, ControlStep) and isinstance(step.control, Branch):
            is_taken = True
            if step.inputs[0] in known:
                is_taken = bool(np.ravel(known[step.inputs[0]])[0]) == step.control.when
                decided.append((step.control, is_taken))
            if is_taken:
                known |= {new: known[old] for new, old in step.aliases.items() if old in known}
        elif isinstance(step, Kernel | View) and all(
            _is_small(plan, t) and (t in known or t in plan.constants) for t in step.inputs
        ):
            with suppress(FileNotFoundError, KernelError), np.errstate(all="ignore"):
                if _is_small(plan, step.outputs[0]):
                    known[step.outputs[0]] = _result(plan, step, known)
    return decided


def with_branch_settings(plan: Plan, inputs: Mapping[str, Array], turn: int) -> dict[str, Array]:
    """Return made-up inputs in which flags and modes take valid branches, others at each `turn`."""
    chosen = dict(inputs)
    for name, tensor in plan.inputs.items() if plan.control_steps else ():
        if (given := chosen[name]).size != 1 or given.dtype.kind not in "biu":
            continue
        by_outcome: dict[tuple[bool, ...], Array] = {}
        values = [True, False] if given.dtype == bool else _telling(plan, tensor, given.item())
        for value in values:
            array = np.full(given.shape, value).astype(given.dtype)
            decided = decided_branches(plan, chosen | {name: array})
            if all(is_taken or not branch.otherwise for branch, is_taken in decided):
                by_outcome.setdefault(tuple(is_taken for _, is_taken in decided), array)
        if by_outcome:
            chosen[name] = list(by_outcome.values())[turn % len(by_outcome)]
    return chosen


def _telling(plan: Plan, tensor: int, given: int) -> list[int]:
    """Return `given`, and the numbers at and beside those that kernels combine the input with."""
    buffers, numbers = plan.buffers(), [given]
    for kernel in plan.kernels:
        if tensor in (buffers[each] for each in kernel.inputs):
            for value in filter(None, map(plan.constants.get, kernel.inputs)):
                with suppress(FileNotFoundError):
                    if value.size == 1 and "int" in value.dtype:
                        numbers += [value.elements().item() + step for step in (0, 1, -1)]
    return numbers


def _is_small(plan: Plan, tensor: int) -> bool:
    described = plan.tensors[tensor]
    return described.is_array and prod(described.type.shape) <= _MOST_ELEMENTS


def _result(plan: Plan, step: Kernel | View, known: Mapping[int, Any]) -> Array:
    operands = []
    for tensor in step.inputs:
        values = known[tensor] if tensor in known else plan.constants[tensor].elements()
        type = plan.tensors[tensor].type
        operands.append(np.asarray(values, type.dtype).reshape(type.shape))
    return step.workload.evaluate(operands) if isinstance(step, Kernel) else operands[0]
