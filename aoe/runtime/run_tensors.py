"""Where the tensors of one run of machine code lie: in its frame, in weights, or in own arrays.

Inputs and outputs have arrays of their own, so that neither is copied.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import numpy as np

from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.sizes import nominal
from aoe.runtime.frames import COSTLY_COPY, Frame


class TensorHomes:
    """What all the runs of a plan have in common."""

    def __init__(self, flow: Flow, weights: Mapping[int, Array], *, has_late_sizes: bool) -> None:
        self.plan, self.weights = (plan := flow.plan), weights
        self.buffers = plan.buffers()
        made = {self.buffers[t] for t in plan.outputs.values() if plan.tensors[t].is_array}
        self.results = sorted(made.difference(plan.inputs.values(), plan.constants))
        """The buffers that a run writes and returns."""
        inputs = (t for t in plan.inputs.values() if plan.tensors[t].is_array)
        self.addressed = [*inputs, *self.results]
        self.places = np.array(self.addressed, np.intp)
        merged = (tensor for step in plan.control_steps for tensor in step.outputs)
        self.fresh = {*self.results, *(t for t in merged if not plan.tensors[t].is_array)}
        """The buffers that each run makes anew, so that an output may keep one."""
        # A size that is found within a branch is not known when the branch is entered.
        self.direct = self._direct_results(flow) if flow.closed and not has_late_sizes else {}

    def _direct_results(self, flow: Flow) -> dict[int, dict[int, int]]:
        """Return, by branch, the buffers that are to be outputs of the model with no copy.

        Each has the result of the `If` that it becomes.
        """
        plan, direct = self.plan, defaultdict[int, dict[int, int]](dict)
        outputs = {self.buffers[tensor] for tensor in plan.outputs.values()}
        written = {
            step.outputs[0]: scope
            for step, scope in zip(plan.steps, flow.scopes, strict=True)
            if isinstance(step, Kernel)
            if nominal(plan.tensors[step.outputs[0]].nbytes) >= COSTLY_COPY
        }
        for position, scopes in flow.closed.items():
            step = plan.steps[position]
            for side, scope in enumerate(() if scopes[0] in flow.loops else scopes):
                sources = step.inputs[side * (len(step.outputs) + 1) + 1 :]
                for source, result in zip(sources, step.outputs, strict=False):
                    if result in outputs and written.get(self.buffers[source]) == scope:
                        direct[scope][self.buffers[source]] = result
        return dict(direct)


class RunTensors:
    """The tensors of one run, in a frame that is laid out for it."""

    def __init__(self, homes: TensorHomes, frame: Frame, given: Mapping[int, Any]) -> None:
        """`given` has the inputs, and any results that are to lie in the caller's arrays."""
        self._homes, self.frame, self._own = homes, frame, (own := dict(given))
        for tensor in homes.results:
            if tensor not in own:
                own[tensor] = frame.output_array(tensor)
        frame.addresses[homes.places] = [own[tensor].ctypes.data for tensor in homes.addressed]

    def value(self, tensor: int) -> Any:
        homes, frame, own = self._homes, self.frame, self._own
        if tensor in frame.views:
            return frame.views[tensor]
        buffer = homes.buffers[tensor]
        value = own[buffer] if buffer in own else homes.weights.get(buffer)
        if not homes.plan.tensors[tensor].is_array:
            return value
        value = frame.in_arena(buffer, tensor) if value is None else value
        value = value.reshape(frame.shape_of(tensor))
        if buffer not in own:
            frame.views[tensor] = value
        return value

    def store(self, tensor: int, value: Any) -> None:
        if self._homes.plan.tensors[tensor].is_array:
            self.value(tensor)[...] = value
        else:
            self._own[tensor] = value

    def enter(self, branch: int) -> None:
        """Give arrays of their own to the branch's results that will be outputs."""
        self._allocate(self._homes.direct.get(branch, ()))

    def give(self, source: int, result: int) -> None:
        """Make a branch's result the result of its `If`."""
        homes, addresses = self._homes, self.frame.addresses
        value, buffer = self.value(source), homes.buffers[source]
        if buffer in self._own and any(x.get(buffer) == result for x in homes.direct.values()):
            self._own[result], addresses[result] = value, addresses[buffer]
        else:
            self.store(result, value if homes.plan.tensors[result].is_array else copy(value))

    def follow_sizes(self) -> None:
        """Make the outputs anew whose shapes have changed with the frame's sizes."""
        shape_of, results = self.frame.shape_of, self._homes.results
        self._allocate([t for t in results if self._own[t].shape != shape_of(t)])

    def outputs(self) -> dict[str, Any]:
        """Return the outputs, copying any that shares its bytes with another tensor."""
        homes, own = self._homes, self._own
        unused, outputs = set(homes.fresh), {}
        for name, tensor in homes.plan.outputs.items():
            buffer = homes.buffers[tensor]
            value = own[tensor] if tensor in unused and tensor in own else self.value(tensor)
            outputs[name] = value if buffer in unused else copy(value)
            unused.discard(buffer)
        return outputs

    def _allocate(self, buffers: Iterable[int]) -> None:
        for buffer in buffers:
            self._own[buffer] = self.frame.output_array(buffer)
            self.frame.addresses[buffer] = self._own[buffer].ctypes.data
