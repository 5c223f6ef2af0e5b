"""Runs a host program: in ONNX Runtime, or with `onnx.reference` if ONNX Runtime lacks a node."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from aoe.errors import AoeError, HostError
from aoe.frontend.host.numpy_evaluator import load_in_numpy
from aoe.frontend.host.onnxruntime_evaluator import load_in_onnxruntime
from aoe.frontend.host.programs import with_constants
from aoe.frontend.host.session import Run, SessionError
from aoe.kernels.errors import UnsupportedError
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import HostProgram

_MAX_EMBEDDED_BYTES = 2**30
"""More weights than this stay inputs, since a serialised model is limited to 2 GiB."""


@dataclass(frozen=True, slots=True)
class _Declared:
    """An input or an output of a program, with its element type and its shape if they are fixed."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int, ...] | None

    @classmethod
    def of(cls, info: onnx.ValueInfoProto) -> "_Declared":
        type_ = info.type.tensor_type
        axes = type_.shape.dim
        is_fixed = type_.HasField("shape") and all(axis.HasField("dim_value") for axis in axes)
        return cls(
            info.name,
            onnx.helper.tensor_dtype_to_np_dtype(type_.elem_type) if type_.elem_type else None,
            tuple(axis.dim_value for axis in axes) if is_fixed else None,
        )

    def converted(self, item: Any) -> Any:
        return item if self.dtype is None else np.asarray(item).astype(self.dtype, copy=False)

    def checked(self, item: Any) -> Any:
        """Return a result after checking that it has the shape which later kernels assume."""
        if self.shape is not None and item.shape != self.shape:
            raise ValueError(f"its result has shape {list(item.shape)}, not {list(self.shape)}")
        return item


class HostSession:
    """A host program that is loaded with its weights, which are given by their positions.

    With `optimize`, ONNX Runtime takes them as constants, so it can fold, fuse and pack them.
    """

    def __init__(
        self,
        program: HostProgram,
        weights: Mapping[int, Array],
        threads: int = 1,
        *,
        optimize: bool = False,
    ) -> None:
        model, self._serialized = onnx.ModelProto.FromString(program.model), program.model
        inputs = list(map(_Declared.of, model.graph.input))
        self._inputs = [each for position, each in enumerate(inputs) if position not in weights]
        self._outputs = list(map(_Declared.of, model.graph.output))
        self._weights = {inputs[at].name: inputs[at].converted(x) for at, x in weights.items()}
        if optimize and sum(array.nbytes for array in weights.values()) <= _MAX_EMBEDDED_BYTES:
            arrays, self._weights = self._weights, {}
            model = with_constants(model, {n: from_array(x, n) for n, x in arrays.items()})
        try:
            self._run = load_on_host(model, threads, optimize=optimize)
        except UnsupportedError as error:
            raise AoeError(_failure_message(self._serialized, error)) from error

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Run on the inputs that are not weights. The outputs share no memory with them.

        Inputs and outputs are converted to the types that the program declares.
        """
        try:
            pairs = zip(self._inputs, inputs, strict=True)
            results = self._run(self._weights | {each.name: each.converted(x) for each, x in pairs})
            return [each.checked(each.converted(results[each.name])) for each in self._outputs]
        except Exception as error:  # The reference implementation raises errors of every kind.
            raise HostError(_failure_message(self._serialized, error)) from error


_sessions: WeakKeyDictionary[HostProgram, dict[int, HostSession]] = WeakKeyDictionary()
"""Each program's sessions, by their thread counts, for as long as the program is in use."""


def run_on_host(program: HostProgram, inputs: Sequence[Any], threads: int = 1) -> list[Any]:
    """Run a host program as it is written, on all its inputs."""
    sessions = _sessions.setdefault(program, {})
    if threads not in sessions:
        sessions[threads] = HostSession(program, {}, threads)
    return sessions[threads].run(inputs)


def load_on_host(model: onnx.ModelProto, threads: int = 1, *, optimize: bool = False) -> Run:
    """Load a model that holds its own weights. Raises `UnsupportedError` if nothing can run it."""
    try:
        session = load_in_onnxruntime(model, threads, optimize=optimize)
    except (SessionError, UnsupportedError):
        return load_on_host(model, threads) if optimize else load_in_numpy(model)
    if optimize:
        return session  # It has run before, and a stand-in would keep a copy of its weights.
    stand_in = cache(partial(load_in_numpy, model))

    def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return session(inputs)
        except SessionError as error:
            # Some kernels find only as they run that they lack a form, such as a rank.
            if error.is_unsupported_form:
                with suppress(UnsupportedError):
                    return stand_in()(inputs)
            raise

    return run


def _failure_message(model: bytes, error: Exception) -> str:
    nodes, text = onnx.ModelProto.FromString(model).graph.node, str(error)
    node = next((each for each in nodes if f"Name:'{each.name}'" in text), nodes[0])
    cause = error.cause if isinstance(error, SessionError) else text.partition("\n")[0][:200]
    return (
        f"Node {node.name!r} ({node.op_type}) failed on the host: {cause.rstrip('.')}. "
        "Check the inputs, or export the model with other operators in its place."
    )
