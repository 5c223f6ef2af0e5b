"""A model with open sizes for a target whose kernels have exact ones: it plans each new shape."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from aoe.artifact.build import Build
from aoe.artifact.interface import Interface
from aoe.errors import InputError
from aoe.frontend.aipp.run_inputs import AippSettings
from aoe.kernels.ir.formats import Shape
from aoe.runtime.inputs import open_shapes_in
from aoe.runtime.model import CompiledModel

KEPT_PLANS = 16
"""How many shapes keep their plans, apart from the top. The least recently run is dropped."""


class ShapePlannedModel(CompiledModel):
    """Describes the top of its ranges, and asks `plan` for each other shape that it is run at."""

    def __init__(self, top: Build, plan: Callable[[Interface], Build]) -> None:
        super().__init__(top)
        self._lock = threading.Lock()

        @lru_cache(KEPT_PLANS)
        def planned(*shapes: tuple[str, Shape]) -> CompiledModel:
            interface = top.interface.at(dict(shapes))
            try:
                return CompiledModel(plan(interface))
            except InputError as error:
                given = ", ".join(f"'{name}' {list(shape)}" for name, shape in shapes)
                error.args = (f"With {given}: {error}",)
                raise

        self._planned = planned

    def gear_for(
        self, inputs: Mapping[str, Any], aipp: AippSettings | None = None
    ) -> tuple[CompiledModel, dict[str, Any]]:
        shapes = open_shapes_in(self.build, inputs)
        if shapes is None or all(self.inputs[name].shape == each for name, each in shapes.items()):
            return super().gear_for(inputs, aipp)
        with self._lock:
            model = self._planned(*shapes.items())
        return model.gear_for(inputs, aipp)
