"""Checks a compiled model against its source, layer by layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from math import isclose
from typing import TYPE_CHECKING, Any

from aoe.compiled import CompiledModel
from aoe.compiled_file import Build
from aoe.kernels.errors import KernelError
from aoe.kernels.formats import slices_of
from aoe.kernels.plan import Part, Plan, PlanStep
from aoe.runtime import Runner, accepted_inputs
from aoe.verify_compare import Agreement, compare, rank
from aoe.verify_inputs import seeded_inputs

if TYPE_CHECKING:
    from aoe.importer import ModelSource

_SEEDS = (0, 1)


@dataclass(frozen=True, slots=True)
class Layer:
    """A tensor of the model, with the node that computes it and its worst agreement."""

    name: str
    type: str
    tensor: str
    agreement: Agreement


@dataclass(frozen=True, slots=True)
class Verification:
    schedule_faults: Sequence[str]
    layers: Sequence[Layer]
    """In running order, then the model's outputs. None is run if a schedule is at fault."""
    samples: int
    kernels: int
    compared_kernels: int
    """Those whose result is a tensor of the source model."""

    @property
    def failure(self) -> str | None:
        """The first thing that is wrong."""
        faults = (
            f"Node '{layer.name}' ({layer.type}) is the first to differ from the source model, "
            f"in tensor '{layer.tensor}': {layer.agreement.fault}."
            for layer in self.layers
            if layer.agreement.fault
        )
        return next(iter(self.schedule_faults), None) or next(faults, None)

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def lowest_cosine(self) -> float | None:
        cosines = (layer.agreement.cosine for layer in self.layers)
        return min((cosine for cosine in cosines if cosine is not None), default=None)

    def to_json(self) -> dict[str, Any]:
        layers = [
            {"name": layer.name, "type": layer.type, "tensor": layer.tensor}
            | asdict(layer.agreement)
            for layer in self.layers
        ]
        verdict = {"passed": self.passed, "failure": self.failure}
        return verdict | {"lowest_cosine": self.lowest_cosine} | asdict(self) | {"layers": layers}


def verify_model(
    compiled: CompiledModel, model: ModelSource, inputs: Mapping[str, Any] | None = None
) -> Verification:
    """Without `inputs`, two seeded sets are used."""
    from aoe.verify_reference import Reference

    build, plan = compiled.build, compiled.build.plan
    if faults := list(_schedule_faults(build)):
        return Verification(faults, [], 0, len(plan.kernels), 0)

    if inputs is None:
        samples = [seeded_inputs(plan, seed) for seed in _SEEDS]
    else:
        accepted = accepted_inputs(plan, inputs)
        samples = [{name: accepted[tensor] for name, tensor in plan.inputs.items()}]
    reference, runner = Reference(model, plan), Runner(build)
    runs = [_compare_layers(plan, runner, sample, reference.run(sample)) for sample in samples]
    layers = [
        min(results, key=lambda layer: rank(layer.agreement)) for results in zip(*runs, strict=True)
    ]
    return Verification([], layers, len(samples), len(plan.kernels), _count_compared(plan, layers))


def _schedule_faults(build: Build) -> Iterator[str]:
    target = build.target
    for key, kernel in build.plan.distinct_kernels.items():
        choice = build.choices[key]
        subject = f"The schedule of node '{kernel.name}' ({kernel.type})"
        try:
            target.space(kernel.workload).check(choice.schedule)
            us = target.cost(kernel.workload, choice.schedule)
        except KernelError as error:
            yield f"{subject} is not legal: {error}. Compile the model again."
            continue
        # A time from another version of the cost model cannot be reproduced.
        if build.stamp == target.stamp and not isclose(us, choice.us, rel_tol=1e-6):
            yield (
                f"{subject} takes {us:.3f} us ({target.timing}), not the recorded "
                f"{choice.us:.3f} us. Compile the model again."
            )


def _compare_layers(
    plan: Plan, runner: Runner, inputs: Mapping[str, Any], expected: Mapping[str, Any]
) -> list[Layer]:
    layers = []

    def observe(step: PlanStep, number: int, stored: Any) -> None:
        tensor = plan.tensors[number]
        if tensor.name in expected and not isinstance(step, Part):
            values = tensor.type.layout.unpack(stored) if tensor.is_array else stored
            wanted = expected[tensor.name]
            if tensor.strip is not None:
                wanted = wanted[slices_of(tensor.strip.box(wanted.shape))]
            layers.append(Layer(step.name, step.type, tensor.name, compare(values, wanted)))

    for name, values in runner.run(inputs, observe).items():
        layers.append(Layer(name, "output", name, compare(values, expected[name])))
    return layers


def _count_compared(plan: Plan, layers: Sequence[Layer]) -> int:
    names = {layer.tensor for layer in layers}
    buffers = plan.buffers()
    seen = {buffers[i] for i, tensor in enumerate(plan.tensors) if tensor.name in names}
    seen.update(buffers[tensor] for tensor in plan.outputs.values())
    return sum(buffers[kernel.outputs[0]] in seen for kernel in plan.kernels)
