"""The `.aoem` file: safetensors, with the plan as one JSON document in its metadata."""

from __future__ import annotations

import json
import mmap
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from aoe.artifact.interface import Interface
from aoe.artifact.latency import PlanTime, plan_latency
from aoe.artifact.mapped_arrays import LARGE_BYTES, WORTH_SPILLING, detached, in_memory, release
from aoe.artifact.memory import open_lifetimes
from aoe.artifact.recipe import Recipe
from aoe.errors import InputError
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.control import Branch, Collect, Merge, Repeat
from aoe.kernels.ir.formats import BFLOAT16, Array
from aoe.kernels.ir.graph import HostProgram, Origin, Value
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
from aoe.kernels.ir.points import at_point
from aoe.kernels.ir.sizes import Sizes
from aoe.kernels.ir.sizing import Sizing, at_nominal
from aoe.kernels.ir.stored_names import stored_name, to_stored
from aoe.kernels.ir.strips import Strip
from aoe.kernels.ir.workload import TensorType, Workload
from aoe.kernels.packager import Bucket, OpenPlan
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.options.targets import restore_target
from aoe.support.collector import collector_paused
from aoe.support.files import replacing

if TYPE_CHECKING:
    from aoe.artifact.source import Source  # Only a model that has one need import ONNX.

FORMAT_VERSION = 2
_KEY = "aoem"  # The only key: safetensors would write several in a random order.
_LENGTH_BYTES = 8
_CONTROLS = {stored_name(kind): kind for kind in (Branch, Merge, Repeat, Collect)}
_STORED_MISS = "the bank had no schedule for it when the model was compiled"


@dataclass(frozen=True, slots=True)
class KernelChoice:
    """The schedule that a kernel runs, and its time."""

    schedule: Schedule
    us: float
    miss: str | None
    """Why the schedule is the default and not the bank's."""


@dataclass(frozen=True)
class Build:
    """One gear of a compiled model: its plan, target, schedules and weights."""

    running_plan: Plan
    """The plan that runs. Its shapes may be open, and it is then `opened`'s."""
    target: Target
    stamp: str
    """The target's stamp when the kernels were timed."""
    running_choices: Mapping[str, KernelChoice]
    """The choice for each kernel of the running plan, by its workload's key."""
    weights: Mapping[int, Array]
    """The weights by tensor, in their stored formats. Gears share equal ones; a report has none."""
    recipe: Recipe = field(default_factory=Recipe)
    interface: Interface = field(default_factory=Interface)
    library: bytes = b""
    """The machine code of the whole plan, if the target has a linker."""
    source: Source | None = None
    """What other shapes are planned from. A file then has the weights only there."""
    opened: OpenPlan | None = None
    """What the library was made from, if the shapes are open."""
    sizes: Sizes | None = None
    """The open sizes that `plan` is for, if they are not the top."""
    is_estimated: bool = False
    """Whether the kernels that the bank lacked were only estimated, and not timed."""
    for_library: Callable[[], Build] | None = None
    """If the host runs something only for speed, what compiles it without. A file lacks this."""

    @cached_property
    def plan(self) -> Plan:
        """The plan that reports describe: the running one, at `sizes` or the top of each range."""
        return _fixed_plan(self.running_plan, self.sizes) if self.opened else self.running_plan

    @cached_property
    def choices(self) -> Mapping[str, KernelChoice]:
        """The choice for each kernel of either plan. Its time is the top's, whatever `sizes` is."""
        if not self.opened:
            return self.running_choices
        running = self.running_choices
        pairs = zip(self.plan.kernels, self.running_plan.kernels, strict=True)
        return {**{own.workload.key: running[k.workload.key] for own, k in pairs}, **running}

    @property
    def workloads(self) -> dict[str, Workload]:
        """What each kernel of `plan` runs, by its key: an open workload, if the shapes are open."""
        pairs = zip(self.plan.kernels, self.running_plan.kernels, strict=True)
        running = {fixed.workload.key: kernel.workload for fixed, kernel in pairs}
        return (
            {key: at_point(each, self.sizes) for key, each in running.items()}
            if self.sizes
            else running
        )

    @property
    def schedules(self) -> dict[str, Schedule]:
        """The schedule of each kernel of the running plan, at the top."""
        return {k: self.running_choices[k].schedule for k in self.running_plan.distinct_kernels}


def _fixed_plan(plan: Plan, sizes: Sizes | None) -> Plan:
    fixed = cache(lambda x: at_nominal(at_point(x, sizes) if sizes else x))
    return replace(
        plan,
        tensors=tuple(PlanTensor(fixed(t.type), t.name, t.strip) for t in plan.tensors),
        steps=tuple(
            Kernel(s.inputs, s.outputs, s.origins, fixed(s.workload))
            if isinstance(s, Kernel)
            else s
            for s in plan.steps
        ),
        sizing=Sizing(),
    )


def time_of(build: Build) -> PlanTime:
    """Return the latency of a build, from the kernel times that it was compiled with."""
    kernel_us = {key: choice.us for key, choice in build.choices.items()}
    return plan_latency(build.plan, build.target, kernel_us)


def write_builds(builds: Sequence[Build], path: str | os.PathLike[str]) -> None:
    """Write a model's gears to a `.aoem` file. `builds` has the smallest first."""
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}

    def store(array: Array, name: str) -> str:
        if id(array) not in names:
            # Python's buffers, and so the checksum, know no bfloat16.
            stored = array.view(np.uint16) if array.dtype == BFLOAT16 else array
            names[id(array)], arrays[name] = name, stored
        return names[id(array)]

    # The largest gear is the document's body, and the others hang from it.
    bodies = []
    for number, build in enumerate(reversed(builds)):
        prefix = f"gear{number}." if number else ""
        body = _body_of(build)
        if build.source:
            from aoe.artifact.source import source_to_stored

            body["source"], parts = source_to_stored(build.source)
            arrays |= parts
        else:
            body["weights"] = [
                store(build.weights[t], f"{prefix}weight.{t}") for t in body["constants"]
            ]
        for position, step in enumerate(build.running_plan.steps):
            if isinstance(step, HostStep):
                arrays[f"{prefix}host.{position}"] = np.frombuffer(step.program.model, np.uint8)
        if build.library:
            arrays[f"{prefix}library"] = np.frombuffer(build.library, np.uint8)
        bodies.append(body)
    recipe = builds[-1].recipe.model_dump(mode="json")
    body = bodies[0] | {"recipe": recipe, "smaller_gears": bodies[1:]}
    document = {
        "version": FORMAT_VERSION,
        "body": body,
        "checksum": _checksum(_text_of(body), arrays),
        # Outside the checksum, since a schedule is checked for what it is: for legality before it
        # runs, and against its recorded time by `verify`, which can then name its node.
        "schedules": [
            dict(schedule) for build in reversed(builds) for schedule in build.schedules.values()
        ],
    }
    contents = safetensors.numpy.save(arrays, {_KEY: _text_of(document)})
    with replacing(path) as file:
        file.write(contents)


@collector_paused()
def read_builds(path: str | os.PathLike[str], *, stays_mapped: bool = False) -> list[Build]:
    """Read the gears of a `.aoem` file, smallest first. Raises `InputError` if it is damaged.

    `stays_mapped` saves a copy. The file may then be replaced or deleted, but not written over.
    """
    try:
        text, arrays = _read_file(path)
        document = json.loads(text)
        if document["version"] > FORMAT_VERSION:
            raise InputError(
                f"{os.fspath(path)} has format version {document['version']}, and this aoe reads "
                f"up to {FORMAT_VERSION}. Upgrade aoe, or compile the model again."
            )
        if not _is_intact(document, text, arrays):
            raise ValueError("checksum")
        body, builds = document["body"], []
        if not restore_target(body["target"]).loader:  # It will not lay them out anew.
            arrays = {name: in_memory(array) for name, array in arrays.items()}
        elif not stays_mapped:
            arrays = detached(arrays)
        recipe, schedules = Recipe.model_validate(body.get("recipe", {})), document["schedules"]
        for number, each in enumerate([body, *body.get("smaller_gears", ())]):
            count, prefix = len(each["kernels"]), f"gear{number}." if number else ""
            builds.append(_build_from(each, schedules[:count], arrays, prefix, recipe))
            schedules = schedules[count:]
        if schedules:
            raise ValueError("schedules")
        return builds[::-1]
    except (KernelError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(
            f"{os.fspath(path)} was damaged or changed after it was compiled. Compile it again."
        ) from None


def _read_file(path: str | os.PathLike[str]) -> tuple[str, dict[str, Array]]:
    try:
        with open(path, "rb") as file:  # safetensors does not say why a file cannot be opened.
            with safetensors.safe_open(path, "numpy"):
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            start = _LENGTH_BYTES + int.from_bytes(mapping[:_LENGTH_BYTES], "little")
            header = json.loads(mapping[_LENGTH_BYTES:start])
            if text := (header.pop("__metadata__", None) or {}).get(_KEY):
                return text, {n: _array_in(mapping, start, x) for n, x in header.items()}
    except OSError as error:
        raise InputError(
            f"Cannot read {os.fspath(path)}: {error.strerror or error}. "
            "Name a .aoem file that `aoe compile` wrote."
        ) from None
    except safetensors.SafetensorError:
        pass
    raise InputError(
        f"{os.fspath(path)} is not a compiled model, or it is cut short. "
        "Make one with `aoe compile`; files from other compilers, such as .om, cannot be read."
    )


def _array_in(mapping: mmap.mmap, start: int, entry: Any) -> Array:
    """Return a tensor of a safetensors file. That library would copy even the largest."""
    kind, offset = entry["dtype"], start + entry["data_offsets"][0]
    dtype = "bool" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
    array: Array = np.ndarray(entry["shape"], dtype, mapping, offset)
    return array if array.nbytes >= LARGE_BYTES and array.flags.aligned else in_memory(array)


def _text_of(document: Any) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def _is_intact(document: Any, text: str, arrays: Mapping[str, Array]) -> bool:
    """Return whether the checksum holds. The body is written anew only if its text was changed."""
    as_written = text.removeprefix('{"body":').rpartition(',"checksum":')[0]
    if _checksum(as_written, arrays) == document["checksum"]:
        return True
    return bool(_checksum(_text_of(document["body"]), arrays) == document["checksum"])


def _checksum(body: str, arrays: Mapping[str, Array]) -> int:
    kinds = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    checksum = zlib.crc32(f"[{body},{_text_of(kinds)}]".encode())
    is_large = sum(array.nbytes for array in arrays.values()) >= WORTH_SPILLING
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().data, checksum)
        if is_large:
            release(arrays[name])
    return checksum


def _body_of(build: Build) -> dict[str, Any]:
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


def _build_from(
    body: Any, schedules: Any, arrays: Mapping[str, Array], prefix: str, recipe: Recipe
) -> Build:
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


def constant_of(tensor: PlanTensor, stored: Array | None) -> Value:
    """Return the source of a weight that is already in its stored format."""
    layout = tensor.type.layout
    load = None if stored is None else partial(layout.unpack, stored)
    return Value(layout.shape, layout.dtype, tensor.name, load)
