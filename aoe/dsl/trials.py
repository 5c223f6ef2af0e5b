"""Runs one case of `aoe op test`, and compares the operator's outputs with its reference's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aoe.artifact.build import Build
from aoe.dsl.cases import Case
from aoe.dsl.standalone import Schedule, compile_standalone
from aoe.errors import AoeError, BankError
from aoe.frontend.importer.custom import CustomOperator
from aoe.frontend.importer.custom_nodes import call_reference
from aoe.kernels import tables
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Graph, Value
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.support.user_code import blaming_user

_HALF_RTOL, _SINGLE_RTOL = 5e-3, 1e-4


@dataclass(frozen=True, slots=True)
class Trial:
    """The outcome of one case. It passed if `failure` is None."""

    name: str
    failure: str | None = None
    max_abs_error: float | None = None
    """The largest difference among the elements that are finite on both sides."""
    mismatches: int | None = None
    elements: int | None = None
    default_us: float | None = None
    tuned_us: float | None = None
    kernels: list[dict[str, Any]] = field(default_factory=list)


def run_case(
    operator: CustomOperator,
    reference: Callable[..., Any],
    case: Case,
    soc_version: str,
    *,
    search: bool,
    seed: int,
) -> Trial:
    """Compile and run an operator on a case's seeded inputs, and compare it with `reference`.

    An error in the operator is returned as the case's failure, so that the other cases still run.
    """
    random = np.random.default_rng(seed)
    arrays = [each.values(random) for each in case.inputs]
    try:
        with blaming_user(f"The operator {operator.label}"):
            traced = operator.trace([Value(x.shape, x.dtype.name) for x in arrays], case.attributes)
        expected = call_reference(reference, operator.label, arrays, case.attributes)
        inputs = {f"x{number}": value for number, value in traced.inputs.items()}
        outputs = {f"y{number}": value for number, value in traced.outputs.items()}
        named = Graph(inputs, outputs, traced.nodes)
        model = compile_standalone(operator, named, soc_version, search=search)
        model.drift_check.skip(model.gear)  # The reference judges this run.
        actual = list(model.run(dict(zip(inputs, arrays, strict=True))).values())
        if search:
            _check_every_setting(model.build)
    except BankError:
        raise
    except (AoeError, KernelError) as error:
        return Trial(case.label, f"{str(error).rstrip('.')}.")
    values = (*inputs.values(), *(node.output for node in traced.nodes))
    rounds = any(value.dtype == "float16" for value in values)
    trial = _compared(case, actual, expected, _HALF_RTOL if rounds else _SINGLE_RTOL)
    schedule = Schedule(model)
    return replace(
        trial, default_us=schedule.default_us, tuned_us=schedule.us, kernels=schedule.kernels
    )


def _check_every_setting(build: Build) -> None:
    """Check the results of every knob setting of each hand-written kernel.

    The tuner skips a faulty setting, but the kernel's author must hear of it.
    """
    for kernel in build.plan.distinct_kernels.values():
        if isinstance(kernel.workload.head.primitive, Handwritten):
            table = build.target.space(kernel.workload).expand(0, {})
            for row in range(tables.length(table)):
                build.target.runner.check(kernel.workload, tables.schedule_at(table, row))


def _compared(
    case: Case, actual: Sequence[Array], expected: Sequence[Array], default_rtol: float
) -> Trial:
    shapes = [[list(array.shape) for array in side] for side in (actual, expected)]
    if shapes[0] != shapes[1]:
        return Trial(case.label, f"Its outputs' shapes are {shapes[0]}, not {shapes[1]}.")
    failure, largest, mismatches = None, 0.0, 0
    for number, (own, wanted) in enumerate(zip(actual, expected, strict=True)):
        a, e = own.astype(np.float64), wanted.astype(np.float64)
        if (rtol := case.rtol) is None:
            rtol = default_rtol if own.dtype.kind == "f" else 0.0
        # A result near zero is often the difference of large terms, and has their error.
        typical = float(np.sqrt(np.mean(np.square(e, where=np.isfinite(e), out=np.zeros_like(e)))))
        atol = rtol * typical if case.atol is None else case.atol
        is_wrong = ~np.isclose(a, e, rtol=rtol, atol=atol, equal_nan=True)
        if not rtol and not atol and {own.dtype.kind, wanted.dtype.kind} <= set("iu"):
            is_wrong = own != wanted  # Doubles would round an int64.
        finite = np.isfinite(a) & np.isfinite(e)
        largest = max(largest, float(np.abs(a[finite] - e[finite]).max(initial=0)))
        mismatches += int(is_wrong.sum())
        if is_wrong.any() and not failure:
            at = np.unravel_index(np.argmax(is_wrong), a.shape)
            failure = (
                f"{is_wrong.sum():,} of {a.size:,} elements of output {number} differ. The first, "
                f"at {list(map(int, at))}, is {a[at]:.6g}, and the reference gives {e[at]:.6g}."
            )
    return Trial(case.label, failure, largest, mismatches, sum(array.size for array in actual))
