"""Writes a build as the JSON data of a `.aoem` file, and reads that of any release."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from aoe.artifact.build import Build, KernelChoice, constant_of
from aoe.artifact.interface import Interface
from aoe.artifact.memory import open_lifetimes
from aoe.artifact.recipe import Recipe
from aoe.kernels.ir.control import Branch, Collect, Merge, Repeat
from aoe.kernels.ir.formats import BFLOAT16, Array
from aoe.kernels.ir.graph import HostProgram, Origin
from aoe.kernels.ir.host_cost import HostCost
from aoe.kernels.ir.plan import (
    ControlStep,
    HostStep,
    Join,
    Kernel,
    Part,
    Plan,
    PlanStep,
    PlanTensor,
    View,
)
from aoe.kernels.ir.sizing import Sizing
from aoe.kernels.ir.stored_names import stored_name, to_stored
from aoe.kernels.ir.strips import Strip
from aoe.kernels.ir.workload import TensorType, Workload
from aoe.kernels.packager import Bucket, OpenPlan
from aoe.options.targets import restore_target

_CONTROLS = {stored_name(kind): kind for kind in (Branch, Merge, Repeat, Collect)}
_STORED_MISS = "the bank had no schedule for it when the model was compiled"


def body_of(build: Build) -> dict[str, Any]:
    """Return a build as JSON data, without its schedules, weights and programs."""
    plan = build.running_plan
    kernels = plan.distinct_kernels
    numbers = {key: number for number, key in enumerate(kernels)}
    types = {t: n for n, t in enumerate(dict.fromkeys(tensor.type for tensor in plan.tensors))}
    return {
        "target": build.target.description,
        "stamp": build.stamp,
        "inputs": list(plan.inputs.items()),
        "outputs": list(plan.outputs.items()),
        "constants": list(plan.constants),
        "kept_to_the_end": plan.kept_to_the_end,
        "interface": build.interface.model_dump(mode="json"),
        "types": to_stored(list(types)),
        "tensors": [
            {"type": types[t.type], "name": t.name, "strip": t.strip} for t in plan.tensors
        ],
        "steps": [_step_to_json(step, numbers) for step in plan.steps],
        "kernels": [
            {
                "workload": kernel.workload.to_json(),
                "key": key,
                "us": build.running_choices[key].us,
                "tuned": build.running_choices[key].miss is None,
            }
            for key, kernel in kernels.items()
        ],
        "is_estimated": build.is_estimated,
        "open": build.opened and _open_to_json(build.opened),
    }


def _open_to_json(opened: OpenPlan) -> dict[str, Any]:
    return {
        "symbols": opened.symbols,
        "sizing": opened.plan.sizing.to_json(),
        "buckets": [opened.buckets[key] for key in opened.plan.distinct_kernels],
    }


def _open_from_json(data: Any, plan: Plan) -> OpenPlan:
    pairs = zip(plan.distinct_kernels, data["buckets"], strict=True)
    buckets = {key: [Bucket(*each) for each in own] for key, own in pairs}
    return OpenPlan(plan, tuple(data["symbols"]), buckets, open_lifetimes(plan))


def _step_to_json(step: PlanStep, numbers: Mapping[str, int]) -> dict[str, Any]:
    origins = [(origin.name, origin.type) for origin in step.origins]
    data: dict[str, Any] = {"inputs": step.inputs, "outputs": step.outputs, "origins": origins}
    if isinstance(step, Kernel):
        data["kernel"] = numbers[step.workload.key]
    elif isinstance(step, HostStep):
        data["host"] = {"domain": step.program.domain, "reason": step.program.reason}
        if step.program.cost:
            data["host_cost"] = asdict(step.program.cost)
    elif isinstance(step, Part):
        data["part"] = step.strip
    elif isinstance(step, Join):
        data["join"] = True
    elif isinstance(step, ControlStep):
        data["control"] = [stored_name(type(step.control)), step.control.settings]
    return data


def build_from(
    body: Any, schedules: Any, arrays: Mapping[str, Array], prefix: str, recipe: Recipe
) -> Build:
    """Read what `body_of` gave. Its own arrays, but for weights, have `prefix` to their names."""
    is_open = bool(body.get("open"))
    workloads = [
        Workload.from_json(k["workload"], may_be_open=is_open, key=k.get("key"))
        for k in body["kernels"]
    ]
    target = restore_target(body["target"])
    choices = {}
    for workload, kernel, schedule in zip(workloads, body["kernels"], schedules, strict=True):
        if any(type(value) is not int for value in schedule.values()):
            raise TypeError("a knob is not a whole number")
        miss = None if kernel["tuned"] else _STORED_MISS
        choices[workload.key] = KernelChoice(schedule, kernel["us"], miss)

    types = list(map(TensorType.from_json, body.get("types", ())))
    tensors = tuple(_tensor_from_json(tensor, types) for tensor in body["tensors"])
    steps = tuple(
        _step_from_json(step, workloads, arrays.get(f"{prefix}host.{position}"))
        for position, step in enumerate(body["steps"])
    )
    source = None
    if "source" in body:
        from aoe.artifact.source import source_from_stored

        source = source_from_stored(body["source"], arrays)
    weights = {} if source else _weights_from(body, tensors, arrays)
    constants = {t: constant_of(tensors[t], weights.get(t)) for t in body["constants"]}
    kept = tuple(body.get("kept_to_the_end", ()))
    plan = Plan(tensors, steps, dict(body["inputs"]), dict(body["outputs"]), constants, kept)
    if is_open:
        plan = replace(plan, sizing=Sizing.from_json(body["open"]["sizing"]))
    interface = Interface.model_validate(body.get("interface", {}))
    library = arrays[f"{prefix}library"].tobytes() if target.loader else b""
    build = Build(plan, target, body["stamp"], choices, weights, recipe, interface, library, source)
    opened = _open_from_json(body["open"], plan) if is_open else None
    return replace(build, opened=opened, is_estimated=body.get("is_estimated", False))


def _weights_from(
    body: Any, tensors: Sequence[PlanTensor], arrays: Mapping[str, Array]
) -> dict[int, Array]:
    names = body.get("weights") or [f"weight.{tensor}" for tensor in body["constants"]]
    return {
        tensor: arrays[name].view(BFLOAT16)
        if tensors[tensor].type.dtype == BFLOAT16
        else arrays[name]
        for tensor, name in zip(body["constants"], names, strict=True)
    }


def _step_from_json(data: Any, workloads: list[Workload], host_model: Array | None) -> PlanStep:
    origins = tuple(Origin(*origin) for origin in data["origins"])
    common = tuple(data["inputs"]), tuple(data["outputs"]), origins
    if host_model is not None:
        cost = HostCost(**data["host_cost"]) if "host_cost" in data else None
        return HostStep(*common, HostProgram(host_model.tobytes(), **data["host"], cost=cost))
    if "kernel" in data:
        return Kernel(*common, workloads[data["kernel"]])
    if "control" in data:
        kind, settings = data["control"]
        return ControlStep(*common, _CONTROLS[kind](**settings))
    if "part" in data:
        return Part(*common, Strip(*data["part"]))
    return Join(*common) if "join" in data else View(*common)


def _tensor_from_json(data: Any, types: Sequence[TensorType]) -> PlanTensor:
    """Read a tensor. In the first version each has its own type, and not one of `types`."""
    strip, type = data.get("strip"), data["type"]
    return PlanTensor(
        types[type] if types else TensorType.from_json(type), data["name"], strip and Strip(*strip)
    )
