"""Lets the samples say which branches a model's time is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from aoe.artifact.interface import Interface
from aoe.compiler.host_inputs import fitting_samples, stand_in_build
from aoe.compiler.variants import Variants
from aoe.kernels.ir.control import Branch
from aoe.runtime.conditions import decided_branches
from aoe.runtime.samples import Sample


def with_sampled_branches(
    variants: Variants, samples: Sequence[Sample], interface: Interface
) -> Variants:
    """Return the same plans, in which no time counts a branch that no sample takes."""
    plan = variants.plain.plan
    if not (samples and plan.control_steps):
        return variants
    build = stand_in_build(variants, interface)
    runs = [decided_branches(build.plan, inputs) for inputs in fitting_samples(build, samples)]
    # Equal branches of two nodes are not the same one.
    passed = Counter(id(branch) for run in runs for branch, is_taken in run if not is_taken)
    for node in variants.layouts.graph.nodes:
        if isinstance(node.operation, Branch) and 0 < len(runs) == passed[id(node.operation)]:
            node.operation = replace(node.operation, is_timed=False)
    return variants.laid_out_again()
