"""ONNX Runtime's `IOBinding`: the inputs and outputs of a run, given beforehand."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from aoe.errors import InputError
from aoe.kernels.ir.formats import Array


class IOBinding:
    """Holds what `run_with_iobinding` reads, and where it writes, in the processor's memory.

    It takes a session as ONNX Runtime's does, but suits any that has the names which are bound.
    """

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Array | None] = {}
        """The caller's memory for each output, or None where each run makes its own."""
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind an input to an array, which each run reads afresh."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Bind an input to an `OrtValue`."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind an input to the memory at an address, which the caller must keep."""
        _require_processor(name, device_type)
        self._inputs[name] = _array_at(name, buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output, in new memory or else in that at an address."""
        _require_processor(name, device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise InputError(f"Output '{name}' has a buffer_ptr. Give its element_type and shape.")
        else:
            self._outputs[name] = _array_at(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Ask for an output in the memory of an `OrtValue`."""
        _require_processor(name, ortvalue.device_name())
        address, element_type = ortvalue.data_ptr(), ortvalue.element_type()
        self._outputs[name] = _array_at(name, address, element_type, ortvalue.shape(), ortvalue)

    def get_outputs(self) -> list[Any]:
        """Return the last run's outputs as `OrtValue`s, in the order in which they were bound."""
        return as_ort_values(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Return copies of the last run's outputs, in the order in which they were bound."""
        return [result.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Do nothing, as the processor's memory is always current."""

    synchronize_outputs = synchronize_inputs

    def fill(self, run: Callable[[Sequence[str], Mapping[str, Any]], list[Any]]) -> None:
        """Internal: run with these inputs, and put each output where it is bound."""
        if not self._outputs:
            raise InputError("No output is bound. Call bind_output for each that you need.")
        results = run(list(self._outputs), self._inputs)
        pairs = zip(self._outputs.items(), results, strict=True)
        self._results = [_placed(name, result, place) for (name, place), result in pairs]


def as_ort_values(outputs: Sequence[Any]) -> list[Any]:
    """Return outputs as `OrtValue`s, which Python can make only of arrays of numbers."""
    from onnxruntime import OrtValue

    if not all(isinstance(each, np.ndarray) and each.dtype.kind not in "OU" for each in outputs):
        raise InputError("Only a tensor of numbers can be an OrtValue. Use `run` for this output.")
    return list(map(OrtValue.ortvalue_from_numpy, outputs))


def _placed(name: str, result: Any, place: Array | None) -> Any:
    if place is None:
        return result
    if (place.shape, place.dtype) != (result.shape, result.dtype):
        raise InputError(
            f"Output '{name}' is {result.dtype} {list(result.shape)}, but it is bound to "
            f"{place.dtype} {list(place.shape)}. Bind it again, or with no memory."
        )
    place[...] = result
    return place


def _require_processor(name: str, device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InputError(
            f"'{name}' is bound to {device_type}, but a session runs on cpu. Use that."
        )


def _array_at(
    name: str, address: int, element_type: Any, shape: Sequence[int], owner: Any = None
) -> Array:
    """Return a view of memory, which keeps `owner` alive."""
    dtype = _dtype_of(name, element_type)
    if min(shape, default=0) < 0:
        raise InputError(f"'{name}' is bound with shape {list(shape)}. Give each of its sizes.")
    if not address and all(shape):  # numpy would make up memory of its own.
        raise InputError(f"'{name}' is bound to a null pointer. Give the address of its memory.")
    memory = (ctypes.c_char * (prod(shape) * dtype.itemsize)).from_address(address)
    vars(memory)["owner"] = owner
    return np.frombuffer(memoryview(memory), dtype).reshape(tuple(shape))


def _dtype_of(name: str, element_type: Any) -> np.dtype[Any]:
    """Return the type of numbers that numpy's type, or ONNX's code, stands for."""
    with suppress(KeyError, TypeError):
        given = element_type
        if isinstance(given, int):
            from onnx.helper import tensor_dtype_to_np_dtype

            given = tensor_dtype_to_np_dtype(element_type)
        dtype: np.dtype[Any] = np.dtype(given)
        if given is not None and dtype.kind not in "OSU":
            return dtype
    raise InputError(
        f"'{name}' is bound with element_type {element_type!r}. Give a type of numbers, such as "
        "numpy.float32 or onnx.TensorProto.FLOAT."
    )
