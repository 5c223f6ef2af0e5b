"""Runs one gear beside its source model, and compares their tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aoe.artifact.accuracy import Accuracy
from aoe.artifact.build import Build
from aoe.frontend.importer import ModelFile
from aoe.kernels.ir.formats import BFLOAT16, Array, slices_of
from aoe.kernels.ir.plan import HostStep, Kernel, Part, PlanStep
from aoe.kernels.ir.quantized import BYTES, rescales
from aoe.kernels.overflow import MASK_MAGNITUDE
from aoe.precision.host_steps import HostSteps
from aoe.precision.reference import Reference
from aoe.runtime.accuracy import accuracy_of, is_rounded_output, worst_of
from aoe.runtime.interpreter import Observer
from aoe.runtime.model import executor_of
from aoe.verify.compare import compare, compare_steps, rank
from aoe.verify.verification import Layer, Peak


class Comparison:
    """Compares a build with its source: first `layers`, and then `accuracy` on the same inputs."""

    def __init__(self, build: Build, file: ModelFile, on_progress: Callable[[str], None]) -> None:
        on_progress("loading the source model")
        self._build, self._on_progress = build, on_progress
        plan = build.plan
        made = {plan.tensors[tensor].name for step in plan.steps for tensor in step.outputs}
        self._reference, self._executor = Reference(file, build, made), executor_of(build)
        steps = (step for kernel in build.plan.kernels for step in kernel.workload.steps)
        self._quantizes = any(rescales(step.primitive) for step in steps)
        in_bfloat16 = any(kernel.workload.uses(BFLOAT16) for kernel in plan.kernels)
        self._agreement = partial(compare, in_bfloat16=in_bfloat16)
        self._accuracies: list[Callable[[], Accuracy]] = []
        self.host = HostSteps(build)
        self.peak: Peak | None = None
        self.has_numbers = False
        """Whether any number was compared, other than those that host steps give."""

    def layers(self, samples: Sequence[Mapping[str, Any]]) -> list[Layer]:
        """Return the layers in running order and then the outputs, each at its worst."""
        runs = [
            self._compare(inputs, f"input {number} of {len(samples)}")
            for number, inputs in enumerate(samples, 1)
        ]
        by_layer = zip(*runs, strict=True)
        return [min(each, key=lambda layer: rank(layer.agreement)) for each in by_layer]

    def accuracy(self) -> Accuracy:
        """Return the error of the outputs that a user would get."""
        return worst_of(measure() for measure in self._accuracies)

    def _compare(self, inputs: Mapping[str, Any], label: str) -> list[Layer]:
        plan, interface, layers = self._build.plan, self._build.interface, []
        expected = self._reference.run(interface.source_inputs(inputs))
        was_corrected = bool(self.host.selected)

        def observe(step: PlanStep, number: int, stored: Any) -> Any:
            nonlocal was_corrected
            tensor = plan.tensors[number]
            if isinstance(step, HostStep):
                stored = self.host.with_same_draws(number, expected, stored)
                stored = self.host.with_same_selection(step, number, {**inputs, **expected}, stored)
            if tensor.name not in expected or isinstance(step, Part):
                return stored
            wanted = expected[tensor.name]
            if self._build.opened and tensor.is_array:  # The plan has the shapes of the top.
                shape = np.shape(stored)
                if tensor.type.format != "ND":
                    shape = tuple(shape[axis] for axis in np.argsort(tensor.type.layout.order))
                tensor = replace(tensor, type=replace(tensor.type, shape=shape))
            values = tensor.type.layout.unpack(stored) if tensor.is_array else stored
            if tensor.strip is not None:
                wanted = wanted[slices_of(tensor.strip.box(wanted.shape))]
            is_quantized = (
                self._quantizes and isinstance(step, Kernel) and tensor.type.dtype in BYTES
            )
            agreement = (compare_steps if is_quantized else self._agreement)(values, wanted)
            on_host = isinstance(step, HostStep)
            layers.append(
                Layer(step.name, step.type, tensor.name, agreement, interface.gear, on_host)
            )
            self.has_numbers |= not on_host and agreement.scale_error is not None
            if not on_host and tensor.type.dtype == "float16":
                self._note_peak(step, wanted)
            if is_quantized and agreement.steps:
                # One step's difference grows into many, so each layer starts from the reference's.
                tensor.type.layout.pack(wanted, stored)
                was_corrected = True
            return stored

        outputs = self._run(inputs, observe, label)
        wanted = {name: interface.as_output(name, expected[name]) for name in outputs}
        accuracy = self._accuracy(outputs, wanted)
        self.has_numbers |= accuracy.max_error is not None
        if was_corrected:
            draws = {name: expected[name] for name in self.host.drawn_names if name in expected}
            self._accuracies.append(partial(self._uncorrected, inputs, draws, wanted, label))
        else:
            self._accuracies.append(lambda: accuracy)
        return [*layers, *(self._output(name, outputs[name], wanted[name]) for name in outputs)]

    def _uncorrected(
        self,
        inputs: Mapping[str, Any],
        draws: Mapping[str, Any],
        wanted: Mapping[str, Any],
        label: str,
    ) -> Accuracy:
        """Run again, with nothing of the reference's but its random draws."""

        def observe(step: PlanStep, number: int, stored: Any) -> Any:
            return self.host.with_same_draws(number, draws, stored)

        return self._accuracy(self._run(inputs, observe, f"{label} end to end"), wanted)

    def _accuracy(self, outputs: Mapping[str, Any], wanted: Mapping[str, Any]) -> Accuracy:
        return worst_of(
            accuracy_of(values, wanted[name], is_rounded=is_rounded_output(self._build, name))
            for name, values in outputs.items()
        )

    def _run(self, inputs: Mapping[str, Any], observe: Observer, label: str) -> dict[str, Any]:
        positions = {id(step): number for number, step in enumerate(self._build.plan.steps, 1)}

        def showing_progress(step: PlanStep, number: int, stored: Any) -> Any:
            self._on_progress(f"{label}, step {positions[id(step)]} of {len(positions)}")
            return observe(step, number, stored)

        return self._executor.run(inputs, showing_progress)

    def _output(self, name: str, values: Any, wanted: Any) -> Layer:
        interface = self._build.interface
        if name in interface.output_dtypes and wanted.dtype.kind in "iu":
            # Cutting off a fraction turns the least error into a whole step.
            values = np.where(np.abs(values - wanted.astype(float)) <= 1, wanted, values)
        return Layer(name, "output", name, self._agreement(values, wanted), interface.gear)

    def _note_peak(self, step: PlanStep, wanted: Array) -> None:
        sizes = np.abs(np.asarray(wanted, np.float32))
        largest = float(sizes.max(where=sizes < MASK_MAGNITUDE, initial=0))
        if self.peak is None or largest > self.peak.value:
            self.peak = Peak(largest, step.name)
