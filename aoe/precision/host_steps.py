"""Gives a compiled model's host steps the reference's random draws and choices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from aoe.artifact.build import Build
from aoe.frontend.host.evaluator import run_on_host
from aoe.frontend.host.programs import may_be_random
from aoe.frontend.subgraphs import all_nodes
from aoe.kernels.ir.plan import HostStep

_SELECTING_OPERATORS = {"NonMaxSuppression", "TopK", "NonZero", "Unique", "Compress"}


class HostSteps:
    """Knows which tensors of a build are drawn at random, and which are selections."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self.drawn: set[int] = set()
        self.selected: set[int] = set()
        for step in build.plan.host_steps:
            model = onnx.ModelProto.FromString(step.program.model)
            nodes = [*model.graph.node, *(node for each in model.functions for node in each.node)]
            if any(map(may_be_random, all_nodes(nodes))):
                self.drawn.update(step.outputs)
            elif any(node.op_type in _SELECTING_OPERATORS for node in nodes):
                self.selected.update(step.outputs)

    @property
    def drawn_names(self) -> set[str]:
        """The random tensors' names in the source model."""
        return {self._build.plan.tensors[tensor].name for tensor in self.drawn}

    def with_same_draws(self, tensor: int, expected: Mapping[str, Any], own: Any) -> Any:
        """Return the reference's value of a tensor that is random, and `own` for any other."""
        name = self._build.plan.tensors[tensor].name
        is_drawn = tensor in self.drawn and name in expected
        # A size that depends on data may have come out otherwise, and the outputs will show it.
        return expected[name] if is_drawn and np.shape(own) == np.shape(expected[name]) else own

    def with_same_selection(
        self, step: HostStep, tensor: int, known: Mapping[str, Any], own: Any
    ) -> Any:
        """Rerun a selecting step on the reference's operands, as rounding can flip a near tie."""
        weights = self._build.weights
        names = {t: self._build.plan.tensors[t].name for t in step.inputs if t not in weights}
        if tensor not in self.selected or any(name not in known for name in names.values()):
            return own
        operands = [known[names[t]] if t in names else weights[t] for t in step.inputs]
        return run_on_host(step.program, operands)[step.outputs.index(tensor)]
