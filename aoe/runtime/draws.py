"""Finds the host's random operators, and seeds them so that two runs draw the same numbers."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

import onnx

from aoe.frontend.subgraphs import all_nodes
from aoe.kernels.ir.plan import HostStep, Plan


def draws(node: onnx.NodeProto) -> bool:
    """Return whether a node's result may be random."""
    may_be_training = node.op_type == "Dropout" and any(node.input[2:])
    return may_be_training or node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))


def seeded(plan: Plan, label: str) -> Plan | None:
    """Return the plan with a seed in each random operator, or None if it has none.

    A session goes on from its last draw, and equal programs share one. So each run needs a plan
    with a `label` of its own.
    """
    steps, seeds, is_random = list(plan.steps), count(1), False
    for position, step in enumerate(plan.steps):
        if not isinstance(step, HostStep):
            continue
        model = onnx.ModelProto.FromString(step.program.model)
        nodes = [*model.graph.node, *(node for each in model.functions for node in each.node)]
        if random := [n for n in all_nodes(nodes) if draws(n) and n.domain in ("", "ai.onnx")]:
            for node in random:
                if not any(attribute.name == "seed" for attribute in node.attribute):
                    seed = next(seeds) if node.op_type == "Dropout" else float(next(seeds))
                    node.attribute.append(onnx.helper.make_attribute("seed", seed))
            model.doc_string, is_random = label, True
            program = replace(step.program, model=model.SerializeToString())
            steps[position] = replace(step, program=program)
    return replace(plan, steps=tuple(steps)) if is_random else None
