"""Tunes and compiles an operator on its own, by wrapping it in a model of one node."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import fsum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ValueInfoProto, helper

from aoe.dsl.arguments import name_of
from aoe.dsl.tensor import Tensor, graph_of, tensor_of
from aoe.errors import InputError
from aoe.frontend.importer.custom import CustomOperator, overriding
from aoe.kernels.ir.graph import Graph, Value
from aoe.kernels.ir.workload import Workload
from aoe.kernels.registry import DEFAULT_TARGET
from aoe.kernels.runner import cost_us, timing_label
from aoe.support.figures import rounded
from aoe.support.files import make_folder, replacing

if TYPE_CHECKING:
    from aoe.runtime.model import CompiledModel

DESCRIPTION_FORMAT = 1


class Schedule:
    """An operator's kernels on one target, with their knobs, as `auto_schedule` returns them."""

    def __init__(self, model: CompiledModel) -> None:
        """Internal. Make one with `auto_schedule`."""
        self._model, self._build = model, model.build

    @property
    def us(self) -> float:
        """The kernels' total time in microseconds, without the host's cost of an inference."""
        return fsum(self._build.choices[k.workload.key].us for k in self._build.plan.kernels)

    @property
    def default_us(self) -> float:
        """The kernels' total time in microseconds with their default, untuned knobs."""
        target, workloads = self._build.target, (k.workload for k in self._build.plan.kernels)

        def untuned_us(workload: Workload) -> float:
            choice, default = self._build.choices[workload.key], target.space(workload).default()
            # A second measurement of one schedule would show a gain or a loss that is only noise.
            return (
                choice.us
                if choice.schedule == default
                else cost_us(target.runner, workload, default)
            )

        return fsum(map(untuned_us, workloads))

    @property
    def kernels(self) -> list[dict[str, Any]]:
        """A dict for each kernel in running order: what it `computes`, its `knobs` and its `us`."""
        workloads = (kernel.workload for kernel in self._build.plan.kernels)
        pairs = ((workload, self._build.choices[workload.key]) for workload in workloads)
        return [{"computes": w.describe(), "knobs": dict(c.schedule), "us": c.us} for w, c in pairs]

    def __repr__(self) -> str:
        target = self._build.target
        kernels = f"{len(self._build.plan.kernels)} kernel(s) on {target.name}"
        return f"Schedule({kernels}, {rounded(self.us)} us {timing_label(target)})"


def auto_schedule(
    outputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor],
    *,
    soc_version: str = DEFAULT_TARGET,
    search: bool = True,
) -> Schedule:
    """Fuse the computation of `outputs` into kernels, tune them, and return their `Schedule`.

    `outputs` is a tensor, a list of them, or a dict by name; those with no name are called y0, y1
    and so on. The inputs are the placeholders that they depend on. `soc_version` names the target.

    Kernels that the tune bank lacks are tuned and banked. With `search=False`, they take their
    default knobs instead.
    """
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, Sequence) else [outputs]
        outputs = {f"y{number}": tensor for number, tensor in enumerate(listed)}
    leaves, nodes, results = graph_of(map(tensor_of, outputs.values()))
    if not leaves:
        raise InputError("There is nothing to schedule, as no output depends on a placeholder.")
    names = [value.name or f"x{number}" for number, value in enumerate(leaves)]
    if len({*names, *outputs}) < len(names) + len(outputs):
        raise InputError(f"The names {[*names, *outputs]} are not all different. Change one.")
    inputs = dict(zip(names, leaves, strict=True))
    graph = Graph(inputs, dict(zip(map(name_of, outputs), results, strict=True)), nodes)
    operator = CustomOperator("aoe.dsl", "Operator", lambda types, attributes: graph)
    return Schedule(compile_standalone(operator, graph, soc_version, search=search))


def build(schedule: Schedule, path: str | os.PathLike[str] | None = None) -> CompiledModel:
    """Return a schedule's compiled model, whose `run` takes a dict of arrays by input name.

    With `path`, also save the model as PATH.aoem, and describe its inputs, outputs and kernels in
    PATH.json.
    """
    from aoe.compiler.outputs import compiled_path

    if not isinstance(schedule, Schedule):
        raise InputError(f"build takes what auto_schedule gives, not {type(schedule).__name__}.")
    if path is not None:
        file = Path(compiled_path(os.fspath(path))).expanduser()
        make_folder(file.parent)
        schedule._model.save(file)
        with replacing(file.with_suffix(".json")) as description:
            description.write(json.dumps(_description(schedule, file), indent=2).encode() + b"\n")
    return schedule._model


def compile_standalone(
    operator: CustomOperator, traced: Graph, soc_version: str, *, search: bool
) -> CompiledModel:
    """Compile an operator as a model of one node, and tune it first if `search` is set.

    `traced` is the operator's graph, with named inputs and outputs. Its element types are kept.
    """
    from aoe.job.tuning import tune_model
    from aoe.options import merged
    from aoe.precision.tuner import compile_checked

    node = helper.make_node(
        operator.type, [*traced.inputs], [*traced.outputs], operator.type, domain=operator.domain
    )
    inputs = [_declaration(*named) for named in traced.inputs.items()]
    outputs = [ValueInfoProto(name=name) for name in traced.outputs]
    model = helper.make_model(helper.make_graph([node], operator.type, inputs, outputs))
    values = (*traced.inputs.values(), *(each.output for each in traced.nodes))
    needs_float32 = any(value.dtype in ("float32", "float64") for value in values)
    mode = "must_keep_origin_dtype" if needs_float32 else None
    options = merged(None, {"soc_version": soc_version, "precision_mode": mode})
    with overriding(replace(operator, trace=lambda *_: traced)):
        if search:
            tune_model(model, merged(options, {"job_type": 2}))
        return compile_checked(model, options)


def _declaration(name: str, value: Value) -> ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    return helper.make_tensor_value_info(name, element, value.shape)


def _description(schedule: Schedule, file: Path) -> dict[str, Any]:
    model = schedule._model
    return {
        "format": DESCRIPTION_FORMAT,
        "file": file.name,
        "target": model.build.target.name,
        "timing": model.timing,
        "calibrated": model.calibrated,
        "us": schedule.us,
        "default_us": schedule.default_us,
        "inputs": [{"name": name, **info._asdict()} for name, info in model.inputs.items()],
        "outputs": [{"name": name, **info._asdict()} for name, info in model.outputs.items()],
        "kernels": schedule.kernels,
    }
