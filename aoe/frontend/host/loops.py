"""Implements Loop and Scan for the host, in place of those in `onnx.reference`.

Its Loop never runs without a condition, joins scanned outputs along the wrong axis, and lets outer
tensors hide the body's inputs. Its Scan has neither axes nor directions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from aoe.frontend.host.deadline import check_time


class _LoopBase(OpRun):
    op_domain = ""
    body: Any

    def need_context(self) -> bool:
        return True

    def _iterate(self, inputs: Sequence[Any], context: Mapping[str, Any]) -> list[Any]:
        check_time()
        own = dict(zip(self.body.input_names, inputs, strict=True))
        captured = {name: item for name, item in context.items() if name not in self.body.rt_inits_}
        return list(self.body.run(None, captured | own))

    def _scan_outputs(self, iterations: Sequence[Sequence[Any]], first: int) -> list[Any]:
        """Stack each of the body's outputs from `first` on, with iterations as the first axis."""
        if iterations:
            return [np.stack(column) for column in zip(*iterations, strict=True)]
        types = [type_.tensor_type for type_ in self.body.output_types[first:]]
        return [
            np.empty(
                [0, *(axis.dim_value for axis in type_.shape.dim)],
                onnx.helper.tensor_dtype_to_np_dtype(type_.elem_type or onnx.TensorProto.FLOAT),
            )
            for type_ in types
        ]


class Loop(_LoopBase):
    def _run(
        self, count: Any, condition: Any, *state: Any, context: Mapping[str, Any], **_: Any
    ) -> tuple[Any, ...]:
        keep_going = np.array(True) if condition is None else condition
        iterations: list[list[Any]] = []
        while (count is None or len(iterations) < count.item()) and keep_going.item():
            results = self._iterate(
                [np.array(len(iterations), np.int64), keep_going, *state], context
            )
            keep_going, state = results[0], tuple(results[1 : 1 + len(state)])
            iterations.append(results[1 + len(state) :])
        return (*state, *self._scan_outputs(iterations, 1 + len(state)))


class Scan(_LoopBase):
    def _run(
        self, *operands: Any, context: Mapping[str, Any], num_scan_inputs: int, **attributes: Any
    ) -> tuple[Any, ...]:
        def setting(name: str, index: int) -> int:
            listed = attributes.get(f"scan_{name}")
            return 0 if listed is None else int(listed[index])

        def step(name: str, index: int) -> int:
            return -1 if setting(name, index) else 1

        if self.run_params["opsets"][""] < 9:
            raise ValueError("the host has no Scan of opset 8")
        state = operands[:-num_scan_inputs]
        rows = [
            np.moveaxis(x, setting("input_axes", i), 0)[:: step("input_directions", i)]
            for i, x in enumerate(operands[-num_scan_inputs:])
        ]
        iterations = []
        for items in zip(*rows, strict=True):
            results = self._iterate([*state, *map(np.asarray, items)], context)
            state = tuple(results[: len(state)])
            iterations.append(results[len(state) :])
        scanned = (
            np.moveaxis(x[:: step("output_directions", i)], 0, setting("output_axes", i))
            for i, x in enumerate(self._scan_outputs(iterations, len(state)))
        )
        return (*state, *scanned)
