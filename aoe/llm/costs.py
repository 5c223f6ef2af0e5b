"""Costs one inference of a stage, in time and memory, without reading any weight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import fsum
from typing import NamedTuple

from aoe.artifact.host_costs import host_memory
from aoe.artifact.latency import plan_latency
from aoe.artifact.memory import memory_use
from aoe.artifact.recipe import recipe_of
from aoe.compiler.bind_options import interface_of
from aoe.compiler.host_survey import with_host_costs
from aoe.compiler.pipeline import require_runnable, variants_of
from aoe.compiler.variants import best_of
from aoe.frontend.gears import gears_of
from aoe.frontend.importer import ModelFile
from aoe.kernels.ir.formats import Layout
from aoe.kernels.ir.plan import Plan
from aoe.llm.partitioning import partition_by_layer
from aoe.options import TuningOption
from aoe.records.operators import CostTable


class Times(NamedTuple):
    """The phases of one inference, in microseconds."""

    embedding: float = 0.0
    set_input: float = 0.0
    inference: float = 0.0
    get_output: float = 0.0
    host: float = 0.0
    """The part of the phases that the host's regions take."""

    @property
    def total(self) -> float:
        return self.embedding + self.set_input + self.inference + self.get_output


class Footprint(NamedTuple):
    """The memory that a stage uses on one device."""

    weights: Counter[Layout]
    cache_bytes: int
    working_bytes: int
    """The size of all but the weights: the cache, other tensors, and workspace."""
    host_bytes: int
    """What the host's regions hold, which is in no other figure."""


@dataclass(frozen=True)
class StageCost:
    plan: Plan
    times: Times
    footprints: list[Footprint]
    misses: int
    """The number of kernels that the bank lacks, which run the default schedule."""


def stage_cost(
    file: ModelFile,
    options: TuningOption,
    costs: CostTable,
    *,
    devices: int = 1,
    pasts: Collection[str] = (),
    embedding_node: str | None = None,
) -> StageCost:
    """Plan a stage with the bank's schedules, and return its times and its memory on each device.

    `pasts` are the inputs that are on the chip already. `embedding_node` names the node that embeds
    tokens.
    """
    target, recipe, [gear] = costs.target, recipe_of(options), gears_of(options)
    interface = interface_of(file, recipe, gear)
    variants = variants_of(file, recipe, interface, target)
    require_runnable(variants.plain.plan)
    variants = with_host_costs(variants, interface=interface)
    best = best_of(variants.contenders(costs), costs)
    plan, schedules = best.plan, best.schedules(costs)
    time = plan_latency(plan, target, {key: costs.known[key].cost_us for key in schedules})
    parts = partition_by_layer(plan, file.caches, devices)

    def transfers_us(tensors: Iterable[int]) -> float:
        return fsum(target.hardware.transfer_us(plan.tensors[tensor].nbytes) for tensor in tensors)

    given = {tensor for name, tensor in plan.inputs.items() if name not in pasts}
    taken = [tensor for name, tensor in plan.outputs.items() if name not in file.caches]
    received = [tensor for part in parts for tensor in part.inputs.values()]
    sent = {tensor for part in parts for tensor in part.outputs.values()}
    # Chips have no link of their own, so what passes between them goes through the host.
    between_devices_us = transfers_us(sent - {*plan.outputs.values()}) + transfers_us(
        tensor for tensor in received if tensor in sent
    )
    embedding_us = fsum(step.us for step in time.steps if step.name == embedding_node)
    times = Times(
        embedding_us,
        transfers_us(tensor for tensor in received if tensor in given),
        time.total_us
        - embedding_us
        + (devices - 1) * target.hardware.inference_us
        + between_devices_us,
        transfers_us(taken),
        time.host_us,
    )

    def footprint(part: Plan) -> Footprint:
        use, caches = memory_use(part, target, schedules), part.outputs.keys() & file.caches
        on_target = part.constants.keys() - host_memory(part).constants
        weights = Counter(part.tensors[tensor].type.layout for tensor in on_target)
        return Footprint(
            weights,
            sum(part.tensors[part.outputs[name]].nbytes for name in caches),
            use.on_target - sum(layout.nbytes for layout in weights.elements()),
            use.host,
        )

    misses = sum(costs.known[kernel.workload.key].miss is not None for kernel in plan.kernels)
    return StageCost(plan, times, list(map(footprint, parts)), misses)
