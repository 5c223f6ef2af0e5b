"""Checks a compiled model against its source, layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isclose
from typing import TYPE_CHECKING, Any

from aoe.artifact.build import Build
from aoe.frontend.aipp.run_inputs import AippSettings
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.plan import HostStep, Plan
from aoe.kernels.runner import cost_us, timing_label
from aoe.options import TuningOption, merged
from aoe.runtime.accuracy import worst_of
from aoe.runtime.model import CompiledModel
from aoe.runtime.seeded_inputs import seeded_run
from aoe.verify.verification import Layer, Verification

if TYPE_CHECKING:
    from aoe.frontend.importer import ModelFile, ModelSource

_SEEDS = (0, 1)
_ALL_ON_THE_HOST = (
    "Nothing was verified: the whole model runs on the host, so ONNX Runtime is no independent "
    "check. `aoe compile` says why each node is there."
)
_NO_NUMBERS = (
    "Nothing was verified: on these inputs, the source model's tensors are empty or hold only NaNs "
    "and masks. Give other inputs with --input."
)


def verify_model(
    compiled: CompiledModel,
    model: ModelSource,
    inputs: Mapping[str, Any] | None = None,
    aipp: AippSettings | None = None,
    reading: TuningOption | None = None,
    on_progress: Callable[[str], None] = lambda text: None,
) -> Verification:
    """Check a compiled model's schedules, then compare its layers with ONNX Runtime's.

    Without `inputs`, each gear runs two seeded sets. `reading` names a Caffe model's other files.
    """
    from aoe.frontend.reference.custom_operators import custom_labels
    from aoe.frontend.sources import read_source

    builds, recipe = compiled.builds, compiled.build.recipe
    if faults := [fault for build in builds for fault in _schedule_faults(build)]:
        kernels = sum(len(build.plan.kernels) for build in builds)
        return Verification(faults, [], 0, kernels, 0)

    shapes = [build.interface.source_shapes for build in builds]
    open_shapes = {
        name: [
            sizes[0] if len(set(sizes)) == 1 else -1
            for sizes in zip(*(s[name] for s in shapes), strict=True)
        ]
        for name in shapes[0]
        if name not in recipe.fixed_inputs
    }
    for name, sizes in compiled.build.interface.open_axes.items():
        pairs = zip(sizes, open_shapes[name], strict=True)
        open_shapes[name] = [-1 if size else top for size, top in pairs]
    settings = {
        "framework": recipe.framework,
        "out_nodes": recipe.out_nodes,
        "fixed_input": recipe.fixed_inputs,
        "input_shape": open_shapes,
    }
    file = read_source(model, merged(reading, settings))
    if inputs is None:
        samples = [(b, [seeded_run(b, seed, aipp) for seed in _SEEDS]) for b in builds]
    else:
        gear, accepted = compiled.gear_for(inputs, aipp)
        samples = [(gear.build, [accepted])]
    total = Verification([], [], 0, 0, 0, made_up_inputs=inputs is None)
    for build, each in samples:
        total = _with_gear(total, build, file, each, on_progress)
        if total.failure:
            break
    return replace(total, custom_operators=custom_labels(file.proto))


def _with_gear(
    total: Verification,
    build: Build,
    file: ModelFile,
    samples: Sequence[Mapping[str, Any]],
    on_progress: Callable[[str], None],
) -> Verification:
    """Verify one gear, and return `total` with its results added."""
    from aoe.precision.tuner import cure_for
    from aoe.verify.comparison import Comparison

    plan, task = build.plan, "Looking for nodes to keep in float32"
    gear = f" of gear {build.interface.gear}" if build.interface.gear else ""

    def show_search(at: str) -> None:
        on_progress(f"{task}: {at}")

    def agrees(trial: Build) -> bool:
        layers = Comparison(trial, file, show_search).layers(samples)
        return not any(layer.agreement.fault for layer in layers)

    comparison = Comparison(build, file, lambda at: on_progress(f"Comparing layers{gear}: {at}"))
    layers = comparison.layers(samples)
    is_faulty = any(layer.agreement.fault for layer in layers)
    drawing = (step for step in plan.host_steps if comparison.host.drawn.issuperset(step.outputs))
    return replace(
        total,
        layers=[*total.layers, *layers],
        samples=total.samples + len(samples),
        kernels=total.kernels + len(plan.kernels),
        compared_kernels=total.compared_kernels + _count_compared(plan, layers),
        accuracy=worst_of([total.accuracy, comparison.accuracy()]),
        float16_peak=max(filter(None, [total.float16_peak, comparison.peak]), default=None),
        host_nodes=_names(total.host_nodes, plan.host_steps),
        random_nodes=_names(total.random_nodes, drawing),
        has_branches=total.has_branches or Flow(plan).has_choice,
        unchecked=_why_unchecked(plan, has_numbers=comparison.has_numbers),
        keep_dtype=cure_for(build, file, samples, agrees, on_progress) if is_faulty else None,
    )


def _names(known: Sequence[str], steps: Iterable[HostStep]) -> list[str]:
    return list(dict.fromkeys([*known, *(each.name for step in steps for each in step.origins)]))


def _why_unchecked(plan: Plan, *, has_numbers: bool) -> str | None:
    buffers = plan.buffers()
    from_host = {tensor for step in plan.host_steps for tensor in step.outputs}
    is_the_hosts = not plan.kernels and any(buffers[t] in from_host for t in plan.outputs.values())
    # One that a tune has sent there is optimised, and the reference is not, so that is a check.
    if is_the_hosts and not plan.is_hosted_for_speed:
        return _ALL_ON_THE_HOST
    return None if has_numbers else _NO_NUMBERS


def _schedule_faults(build: Build) -> Iterator[str]:
    """Yield a message for each schedule that is illegal or does not take its recorded time.

    A linked model is skipped: it runs its stored machine code, whatever the schedules say.
    """
    target = build.target
    for key, kernel in () if target.packager.linker else build.plan.distinct_kernels.items():
        choice = build.choices[key]
        subject = f"The schedule of node '{kernel.name}' ({kernel.type})"
        try:
            target.space(kernel.workload).check(choice.schedule)
            us = cost_us(target.runner, kernel.workload, choice.schedule)
        except KernelError as error:
            yield f"{subject} is not legal: {error}. Compile the model again."
            continue
        # A noisy time, or one from another version of the cost model, cannot be reproduced.
        is_repeatable = build.stamp == target.stamp and not target.runner.is_noisy
        if is_repeatable and not isclose(us, choice.us, rel_tol=1e-6):
            yield (
                f"{subject} takes {us:.3f} us ({timing_label(target)}), not the recorded "
                f"{choice.us:.3f} us. Compile the model again."
            )


def _count_compared(plan: Plan, layers: Sequence[Layer]) -> int:
    names = {layer.tensor for layer in layers}
    buffers = plan.buffers()
    seen = {buffers[i] for i, tensor in enumerate(plan.tensors) if tensor.name in names}
    seen.update(buffers[tensor] for tensor in plan.outputs.values())
    return sum(buffers[kernel.outputs[0]] in seen for kernel in plan.kernels)
