"""Costs a whole request: an image, a prompt, and then one token at a time."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, reduce
from operator import or_
from typing import Any

import numpy as np

from aoe.compiler.host_warnings import warn_if_host_dominates
from aoe.compiler.pipeline import warn_of_host_steps
from aoe.errors import InputError, option_error
from aoe.frontend.importer import ModelFile, read_model
from aoe.frontend.importer.inputs import model_inputs
from aoe.kernels.ir.formats import Layout, Shape
from aoe.kernels.ir.primitives import BlockMatMul
from aoe.kernels.runner import timing_label
from aoe.llm.costs import StageCost, Times, stage_cost
from aoe.llm.decoder import Decoder, Step
from aoe.llm.host_table import host_table
from aoe.llm.settings import Lengths, Settings
from aoe.llm.stages import Stages, stage_model
from aoe.options import TuningOption, merged
from aoe.records.operators import CostTable

Tune = Callable[[ModelFile, TuningOption], object]

_MAX_INTERPOLATED_STEPS = 512
"""An answer with more decode steps than this has its middle step costed too."""

_log = logging.getLogger("aoe")


class Requests:
    """The requests that one model's settings describe.

    The constructor reads the model's files, and checks the lengths against them.
    """

    def __init__(self, settings: Settings, costs: CostTable, tune: Tune) -> None:
        self._settings, self._costs, self._tune = settings, costs, tune
        if costs.target.hardware.link is None and (settings.devices > 1 or settings.no_warm_up):
            name = "no_warm_up" if settings.no_warm_up else "devices"
            raise option_error(
                name,
                f"{name} is for a chip behind a link, which {costs.target.name} is not. Drop it.",
            )
        self._options, dtypes = settings.options(), costs.target.lowering.dtypes
        read = cache(lambda path: replace(read_model(path), dtypes=dtypes))
        files = settings.files()
        graphs = [read(files[name]) for name in ("prefill", "decode") if name in files]
        self.stages = Stages.of(graphs[0], graphs[-1])
        for lengths in settings.cases:
            self.stages.lengths.check(*lengths)
        decoders = (self.stages.prefill, self.stages.decode)
        self._tables = {each: host_table(each, files.get("embedding")) for each in decoders}
        self._visual = read(files["visual"]) if settings.visual else None
        self.step_cost = cache(self._step_cost)
        self._stage_costs: list[StageCost] = []

    def report(self) -> dict[str, Any]:
        """Cost every request, and return the model's entry in the JSON of `aoe llm-perf`."""
        settings, target = self._settings, self._costs.target
        if settings.loop > 1 and not settings.no_warm_up:
            _log.warning("Once warm, every request takes the same time, so loop changes nothing.")
        cases = [self._case(lengths) for lengths in settings.cases]
        heads = (kernel.workload.head.primitive for kernel in self._stage_costs[-1].plan.kernels)
        has_blocks = any(node.op_type == "MatMulNBits" for node in self.stages.decode.nodes)
        if has_blocks and not any(isinstance(head, BlockMatMul) for head in heads):
            _log.warning(
                "The weights of MatMulNBits are unpacked to floats when a model is built, so they "
                "take a float's memory and time in these figures."
            )
        worst = max(cases, key=lambda case: case["host_ms"] / case["e2e_ms"])
        warn_if_host_dominates(worst["host_ms"], worst["e2e_ms"], timing_label(target))
        for cost in filter(None, (self._vision_cost, self._stage_costs[-1])):
            warn_of_host_steps(cost.plan, target)
        peak = max(use["peak"] - use["host"] for use in (case["memory_bytes"] for case in cases))
        if peak > target.hardware.memory_bytes:
            _log.warning(
                "%s needs %s bytes on a device, and %s has %s. Use more devices, or a larger chip.",
                *(settings.title, f"{peak:,}", target.name, f"{target.hardware.memory_bytes:,}"),
            )
        misses = sum(cost.misses for cost in self._stage_costs)
        kernels = sum(len(cost.plan.kernels) for cost in self._stage_costs)
        return {
            "model": settings.title,
            "target": target.name,
            "timing": target.timing,
            "calibrated": target.calibrated,
            **settings.model_dump(include={"batch", "devices", "loop", "no_warm_up"}),
            "bank": {"hits": kernels - misses, "misses": misses},
            "cases": cases,
        }

    def _case(self, lengths: Lengths) -> dict[str, Any]:
        settings, stages = self._settings, self.stages
        vision = self._vision_cost
        prefill = self.step_cost(
            stages.prefill, stages.prefill_step(settings.batch, lengths.prompt)
        )
        decode, last_step = self._decoding(lengths)
        memory = _memory([prefill, *filter(None, [last_step])], vision)
        load_us = 0.0
        if settings.no_warm_up:
            load_us = sum(
                self._costs.target.hardware.transfer_us(each["weights"]) for each in memory
            )
        once = [stage.times for stage in (vision, prefill) if stage]
        each_token, steps = decode or Times(), lengths.answer - 1
        first_us = sum(times.total for times in once) + load_us / settings.loop
        total_us = first_us + each_token.total * steps
        return {
            "input": lengths.prompt,
            "output": lengths.answer,
            "vision": vision and _in_ms(vision.times),
            "prefill": _in_ms(prefill.times),
            "decode": decode and _in_ms(decode),
            "load_ms": load_us / 1e3,
            "ttft_ms": first_us / 1e3,
            "tpot_ms": decode and decode.total / 1e3,
            "e2e_ms": total_us / 1e3,
            "host_ms": (sum(times.host for times in once) + each_token.host * steps) / 1e3,
            "tokens_per_s": settings.batch * lengths.answer / total_us * 1e6,
            "memory_bytes": max(memory, key=lambda each: each["peak"]),
        }

    def _decoding(self, lengths: Lengths) -> tuple[Times | None, StageCost | None]:
        """Return the mean times of a decode step, and the cost of the last step.

        Time grows linearly with the cache, so a few steps are costed and the rest interpolated.
        """
        contexts = range(lengths.prompt, lengths.prompt + lengths.answer - 1)
        if not contexts:
            return None, None
        steps = [self.stages.decode_step(self._settings.batch, each) for each in contexts]
        middle = [steps[len(steps) // 2]] if len(steps) > _MAX_INTERPOLATED_STEPS else []
        anchors = sorted({steps[0], *middle, steps[-1]})
        costs = [self.step_cost(self.stages.decode, step) for step in anchors]
        wanted, known = (np.array([step.past for step in each]) for each in (steps, anchors))
        columns = zip(*(cost.times for cost in costs), strict=True)
        return Times(*(float(np.interp(wanted, known, us).mean()) for us in columns)), costs[-1]

    def _step_cost(self, decoder: Decoder, step: Step) -> StageCost:
        table, embedding_node = self._tables[decoder], decoder.embedding_node
        model = stage_model(decoder, step, table)
        with _blaming(f"At batch {step.batch:,} and {step.past + step.tokens:,} token(s)"):
            cost = self._cost(
                model,
                self._options,
                devices=self._settings.devices,
                pasts=decoder.pasts,
                embedding_node=embedding_node and embedding_node.name,
            )
        if table is None:
            return cost
        read_and_written = 2 * step.batch * step.tokens * table.width * table.itemsize
        embedding_us = self._costs.target.hardware.host.us(read_and_written)
        return replace(cost, times=cost.times._replace(embedding=embedding_us))

    @cached_property
    def _vision_cost(self) -> StageCost | None:
        if self._visual is None:
            return None
        file = replace(self._visual, default_shapes=_batches(self._visual, self._settings.batch))
        options = merged(self._options, {"input_shape": self._settings.input_shape or {}})
        with _blaming("In visual", of_options=True):
            cost = self._cost(file, options)
        # An encoder whose batch is fixed runs once for each batch of that size.
        first = next((cost.plan.tensors[t].type.shape for t in cost.plan.inputs.values()), ())
        runs = -(-self._settings.batch // (first[0] if len(first) > 2 else 1))
        return replace(cost, times=Times(*(us * runs for us in cost.times)))

    def _cost(self, file: ModelFile, options: TuningOption, **placing: Any) -> StageCost:
        if self._settings.tune:
            self._tune(file, options)
            self._costs.known.clear()
        self._stage_costs.append(stage_cost(file, options, self._costs, **placing))
        return self._stage_costs[-1]


@contextmanager
def _blaming(place: str, *, of_options: bool = False) -> Iterator[None]:
    """Prefix an `InputError` with `place`.

    One that names an option gets it only if `of_options`.
    """
    try:
        yield
    except InputError as error:
        if of_options or error.field in (None, "model"):
            error.args = (f"{place}: {error}",)
        raise


def _batches(file: ModelFile, batch: int) -> dict[str, Shape]:
    """Return shapes with this batch size, for the inputs that leave only their first size open."""
    inputs, shapes = model_inputs(file.proto.graph), {}
    if inputs and len(inputs[0].dimensions or ()) <= 2:
        return {}  # Its rows are the patches of one image, and their count cannot be guessed.
    for each in inputs:
        rest = [size for size in (each.dimensions or ())[1:] if isinstance(size, int)]
        if each.is_unfixed and len(rest) + 1 == len(each.dimensions or ()):
            shapes[each.name] = (batch, *rest)
    return shapes


def _memory(stages: Sequence[StageCost], vision: StageCost | None) -> list[dict[str, int]]:
    """Return the bytes of weights, of cache, of the host's regions and at the peak, by device.

    A decoder's stages share their weights, and reuse the rest of the memory one after another.
    """
    devices: list[dict[str, int]] = []
    for footprints in zip(*(stage.footprints for stage in stages), strict=True):
        weights: Counter[Layout] = reduce(or_, (each.weights for each in footprints))
        if vision and not devices:
            weights = weights + vision.footprints[0].weights
            footprints = (*footprints, *vision.footprints)
        weight_bytes = sum(layout.nbytes for layout in weights.elements())
        host_bytes = max(each.host_bytes for each in footprints)
        devices.append(
            {
                "weights": weight_bytes,
                "kv_cache": max(each.cache_bytes for each in footprints),
                "host": host_bytes,
                "peak": weight_bytes + max(each.working_bytes for each in footprints) + host_bytes,
            }
        )
    return devices


def _in_ms(times: Times) -> dict[str, float]:
    parts = times._asdict() | {"total": times.total}
    return {f"{name}_ms": us / 1e3 for name, us in parts.items()}
