"""A compiled model: what `aoe.compile` and `aoe.load` give."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from aoe.artifact.accuracy import Accuracy, PrecisionReport
from aoe.artifact.build import Build, time_of
from aoe.artifact.compiled_file import read_builds, write_builds
from aoe.artifact.host_costs import cost_of, host_memory
from aoe.artifact.latency import PlanTime, plan_margins
from aoe.artifact.memory import MemoryUse, memory_use
from aoe.artifact.recipe import this_host
from aoe.errors import option_error
from aoe.frontend.aipp.run_inputs import AippSettings
from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.plan import Join, Plan
from aoe.kernels.ir.quantized import multiplies_bytes
from aoe.kernels.margins import Margins
from aoe.kernels.runner import TimeSource
from aoe.runtime.drift import DriftCheck
from aoe.runtime.inputs import gear_and_inputs
from aoe.runtime.interpreter import Interpreter
from aoe.runtime.native import LoadedWeights, NativeExecutor, require_compatible
from aoe.support import environment


class TensorInfo(NamedTuple):
    """The shape and the element type of an input or an output."""

    shape: Shape
    dtype: str


class CompiledModel:
    """A model with a schedule for each kernel, and its weights in the chip's formats.

    If it has gears, its shapes and its latency are those of the largest. If it has open sizes,
    they are those of the top of each range.
    """

    def __init__(self, *builds: Build) -> None:
        self.builds, self.build = builds, builds[-1]
        """Internal: they may change in any version."""
        self.profile_folder: Path | None = None
        """Internal: what `PROFILING_MODE` wrote, at this gear's first run."""
        self.accuracy: Accuracy | None = None
        """Its error on `sample_input`, if it has just been compiled with that."""
        self.precision: PrecisionReport | None = None
        """The nodes that were kept in float32 for that, and the runs that it took."""
        self.drift_check = DriftCheck()
        """Internal: what checks the rounding of each gear's first run."""
        self._has_warned = False
        self._loaded = LoadedWeights()

    @cached_property
    def gears(self) -> list[CompiledModel]:
        """A model for each gear, the largest last. A model without gears lists only itself."""
        if len(self.builds) == 1:
            return [self]
        gears = list(map(CompiledModel, self.builds))
        for gear in gears:
            gear._loaded = self._loaded
        return gears

    @property
    def gear(self) -> str | None:
        """The numbers that name this gear, such as "4" or "224,320". None without gears."""
        return self.build.interface.gear

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """The shape and type of each input, by name."""
        inputs, interface = self.build.plan.inputs, self.build.interface
        return self._described({n: t for n, t in inputs.items() if not interface.is_parameter(n)})

    @property
    def input_ranges(self) -> dict[str, list[int | str]]:
        """The shape of each input that has open sizes, such as `[1, "1~512"]`."""
        return self.build.interface.ranges

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """The shape and type of each output, by name."""
        return self._described(self.build.plan.outputs)

    @property
    def latency_us(self) -> float:
        """The microseconds of one inference of the whole batch, by each `If`'s slower branch."""
        return time_of(self.build).total_us

    @property
    def latency_us_range(self) -> list[float] | None:
        """The lowest and highest time of a real chip, four times in five. None without evidence."""
        return self.margins.around(self.latency_us)

    @cached_property
    def margins(self) -> Margins:
        """Internal: how far a real chip may be from `latency_us`."""
        return plan_margins(self.build.plan, self.build.target, time_of(self.build))

    @property
    def host_us(self) -> float:
        """The part of `latency_us` that the host's regions take."""
        return time_of(self.build).host_us

    @property
    def timing(self) -> TimeSource:
        """Whether `latency_us` is simulated or measured."""
        return "simulated" if self.build.is_estimated else self.build.target.timing

    @property
    def calibrated(self) -> bool:
        """Whether the chip was fitted to whole models on the real one."""
        return self.build.target.calibrated and not self.build.is_estimated

    @property
    def bank_hits(self) -> int:
        """How many kernels, in all gears, run a schedule from the tune bank."""
        return sum(
            b.choices[k.workload.key].miss is None for b in self.builds for k in b.plan.kernels
        )

    @property
    def bank_misses(self) -> int:
        """How many kernels, in all gears, run the default schedule."""
        return sum(len(build.plan.kernels) for build in self.builds) - self.bank_hits

    @property
    def memory_bytes(self) -> int:
        """The peak use of memory, the host's regions included: weights, tensors and workspace."""
        return self.memory_use().peak

    def run(self, inputs: Mapping[str, Any], aipp: AippSettings | None = None) -> dict[str, Any]:
        """Run the gear that fits the inputs, and return the outputs by name.

        A model with dynamic AIPP takes its settings in `aipp`. Several threads may call it at once.
        The first run whose outputs an overflow of float16 spoils logs a warning. So does a
        gear's first run, which is computed twice, if rounding to 16 bits moves them too far.
        """
        gear, accepted = self.gear_for(inputs, aipp)
        if isinstance(gear.executor, Interpreter) and not self._has_warned:
            outputs, warning = gear.executor.run_watched(accepted)
            warning = warning or self.drift_check.warning(gear.build, accepted, outputs)
            if warning and not self._has_warned:
                self._has_warned = True
                logging.getLogger("aoe").warning("%s", warning)
        else:
            outputs = gear.executor.run(accepted)
        if environment.is_profiling() and gear.profile_folder is None:
            from aoe.runtime.profile.automatic import write_profile_folder

            gear.profile_folder = write_profile_folder(gear.build, accepted)
        return outputs

    def gear_for(
        self, inputs: Mapping[str, Any], aipp: AippSettings | None = None
    ) -> tuple[CompiledModel, dict[str, Any]]:
        """Internal: return the model whose plan runs these inputs, and them as it takes them."""
        number, accepted = gear_and_inputs(self.builds, inputs, aipp)
        return self.gears[number], accepted

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with all its gears, to a `.aoem` file that `aoe.load` reads."""
        write_builds(self.builds, path)

    def export(self, path: str | os.PathLike[str]) -> list[str]:
        """Write a `cpu` model as `path`.so and `path`.h for C programs, and return their names."""
        from aoe.runtime.export import export_libraries

        return export_libraries(self.builds, path)

    def memory_use(self) -> MemoryUse:
        """Internal: return the memory of all gears, which share weights and reuse the rest."""
        uses = [memory_use(b.running_plan, b.target, b.schedules) for b in self.builds]
        weights, on_target, in_programs = {}, set(), 0
        hosts = [host_memory(b.plan) for b in self.builds]
        for number, (b, host) in enumerate(zip(self.builds, hosts, strict=True)):
            in_programs += host.own_weights
            for tensor in b.plan.constants:
                key = id(b.weights[tensor]) if b.weights else (number, tensor)
                weights[key] = b.plan.tensors[tensor].nbytes
                if tensor not in host.constants:
                    on_target.add(key)
        arena = max(use.tensors - host.tensors for use, host in zip(uses, hosts, strict=True))
        host_tensors = max(host.tensors for host in hosts)
        host_weights = in_programs + sum(weights[key] for key in weights.keys() - on_target)
        return MemoryUse(
            sum(weights.values()) + in_programs,
            arena + host_tensors,
            max(use.workspace for use in uses),
            host_weights + host_tensors,
        )

    @cached_property
    def executor(self) -> Interpreter | NativeExecutor:
        """Internal: what runs this gear."""
        return executor_of(self.build, self._loaded)

    def _described(self, tensors: Mapping[str, int]) -> dict[str, TensorInfo]:
        types = {name: self.build.plan.tensors[tensor].type for name, tensor in tensors.items()}
        return {name: TensorInfo(type.shape, type.dtype) for name, type in types.items()}


def executor_of(build: Build, loaded: LoadedWeights | None = None) -> Interpreter | NativeExecutor:
    """Return an executor of the build's library, or an interpreter of its plan if it has none."""
    if build.target.loader is None:
        return Interpreter(build)
    return NativeExecutor(build, loaded=loaded)


def read_compiled(path: str | os.PathLike[str]) -> CompiledModel:
    """Read a `.aoem` file, and refuse one that is for another machine."""
    model = CompiledModel(*read_builds(path))
    if (host := model.build.recipe.host) not in (None, this_host()):
        raise option_error(
            None,
            f"{os.fspath(path)} was compiled for the host {host}, and this is {this_host()}. "
            "Compile it with other host_env_os and host_env_cpu, or with neither.",
            "E10041",
        )
    require_compatible(model.build, os.fspath(path))
    return model


def summary_of(model: CompiledModel, output: str | None) -> dict[str, Any]:
    """Return what `aoe compile --json` prints."""
    time, memory = time_of(model.build), model.memory_use()
    return {
        "output": output,
        "target": model.build.target.name,
        "timing": model.timing,
        "calibrated": model.calibrated,
        "latency_us": time.total_us,
        "latency_us_range": model.latency_us_range,
        "no_range_reason": model.margins.no_range_reason,
        "host_us": time.host_us,
        "input_ranges": model.input_ranges,
        "timed_shapes": model.build.interface.top_shapes,
        "accuracy": model.accuracy and asdict(model.accuracy),
        "precision": model.precision and asdict(model.precision),
        "is_slower_branch": (flow := Flow(model.build.plan)).times_slower_branch,
        "is_sampled_branch": bool(flow.untimed),
        "bank": _counts(model),
        "host_operators": _host_regions(model.build.plan, time),
        "products": _matmuls_by_type(model.build.plan),
        "groups": sum(isinstance(step, Join) for step in model.build.plan.steps),
        "memory_bytes": {**asdict(memory), "peak": memory.peak},
        "gears": [
            {
                "gear": each.gear,
                "latency_us": each.latency_us,
                "latency_us_range": each.latency_us_range,
                "bank": _counts(each),
            }
            for each in model.gears
            if each.gear is not None
        ],
    }


def miss_reasons(model: CompiledModel) -> list[dict[str, str]]:
    """Return each kernel that missed the bank, and why."""
    return [
        {"name": kernel.name, "type": kernel.type, "reason": miss}
        | ({"gear": each.gear} if each.gear else {})
        for each in model.gears
        for kernel in each.build.plan.kernels
        if (miss := each.build.choices[kernel.workload.key].miss)
    ]


def _host_regions(plan: Plan, time: PlanTime) -> list[dict[str, Any]]:
    timed = (step for step in time.steps if step.workload_key is None)
    return [
        {
            "name": step.name,
            "type": step.type,
            "us": step.us,
            "share": step.us / time.total_us,
            "timing": "measured" if cost.is_measured else "simulated",
            "sizes_from": cost.basis,
        }
        for step, cost in zip(timed, map(cost_of, plan.host_steps), strict=True)
    ]


def _matmuls_by_type(plan: Plan) -> dict[str, list[str]]:
    """Return the names of the matmuls and convolutions, by whether they multiply int8 or floats."""
    kinds = {k.name: multiplies_bytes(k.workload) for k in plan.kernels if k.workload.multiply_adds}
    return {
        "int8": [name for name, is_int8 in kinds.items() if is_int8],
        "float": [name for name, is_int8 in kinds.items() if not is_int8],
    }


def _counts(model: CompiledModel) -> dict[str, Any]:
    return {"hits": model.bank_hits, "misses": model.bank_misses}
