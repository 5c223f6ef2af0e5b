"""A compiled model: what `aoe.compile` and `aoe.load` give."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from aoe.compiled_file import Build, read_build, write_build
from aoe.kernels.formats import Shape
from aoe.kernels.plan import Join
from aoe.kernels.target import Timing
from aoe.memory import MemoryUse, memory_use
from aoe.pricing import PlanTime, price_plan
from aoe.runtime import Runner


class TensorInfo(NamedTuple):
    shape: Shape
    dtype: str


class CompiledModel:
    """A model with a schedule for each kernel, and its weights in the chip's formats."""

    def __init__(self, build: Build) -> None:
        self.build = build
        """Internal: it may change in any version."""
        self._runner = Runner(build)

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        return self._described(self.build.plan.inputs)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        return self._described(self.build.plan.outputs)

    @property
    def latency_us(self) -> float:
        """One inference of the whole batch."""
        return time_of(self.build).total_us

    @property
    def timing(self) -> Timing:
        """Whether `latency_us` is simulated or measured."""
        return self.build.target.timing

    @property
    def bank_hits(self) -> int:
        """How many kernels run a schedule from the tune bank."""
        choices = self.build.choices
        return sum(choices[k.workload.key].miss is None for k in self.build.plan.kernels)

    @property
    def bank_misses(self) -> int:
        """How many kernels run the default schedule."""
        return len(self.build.plan.kernels) - self.bank_hits

    @property
    def memory_bytes(self) -> int:
        """The peak use of the chip's DRAM: weights, tensors and workspace."""
        return memory_of(self.build).peak

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Execute the kernels' tile programs. Arrays are keyed by tensor name."""
        return self._runner.run(inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_build(self.build, path)

    def _described(self, tensors: Mapping[str, int]) -> dict[str, TensorInfo]:
        types = {name: self.build.plan.tensors[tensor].type for name, tensor in tensors.items()}
        return {name: TensorInfo(type.shape, type.dtype) for name, type in types.items()}


def load(path: str | os.PathLike[str]) -> CompiledModel:
    """Read a `.aoem` file."""
    return CompiledModel(read_build(path))


def time_of(build: Build) -> PlanTime:
    kernel_us = {key: choice.us for key, choice in build.choices.items()}
    return price_plan(build.plan, build.target, kernel_us)


def memory_of(build: Build) -> MemoryUse:
    return memory_use(build.plan, build.target, {k: c.schedule for k, c in build.choices.items()})


def summary_of(model: CompiledModel, output: str) -> dict[str, Any]:
    """What `aoe compile --json` prints."""
    time, memory = time_of(model.build), memory_of(model.build)
    host_operators = [
        {"name": step.name, "type": step.type, "us": step.us, "share": step.us / time.total_us}
        for step in time.steps
        if step.workload_key is None
    ]
    return {
        "output": output,
        "target": model.build.target.name,
        "timing": model.timing,
        "latency_us": time.total_us,
        "bank": {"hits": model.bank_hits, "misses": model.bank_misses},
        "host_operators": host_operators,
        "groups": sum(isinstance(step, Join) for step in model.build.plan.steps),
        "memory_bytes": {**asdict(memory), "peak": memory.peak},
    }
