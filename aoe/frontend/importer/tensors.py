"""Converts ONNX's tensors and types into values of a graph."""

import errno
import os
import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from aoe.errors import InputError
from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.formats import BFLOAT16, Array, Shape
from aoe.kernels.ir.graph import DTYPES, OPAQUE, Value
from aoe.kernels.ir.sizes import Size, bounds

MAX_ELEMENTS = 2**36
MAX_RANK = 32

_DTYPE_NAMES = {
    code: helper.tensor_dtype_to_np_dtype(code).name for code in helper.get_all_tensor_dtypes()
} | {onnx.TensorProto.STRING: "string"}
_ELEMENT_TYPES = {name: code for code, name in _DTYPE_NAMES.items()}


def dtype_name(element_type: int) -> str:
    return _DTYPE_NAMES.get(element_type, "unknown")


def element_bits(element_type: int) -> int:
    """Return an element's width in bits, as its type's name states it; 8 for bool and string."""
    digits = re.search(r"\d+", dtype_name(element_type))
    return int(digits[0]) if digits else 8


def static_shape(type_: onnx.TypeProto) -> Shape | None:
    """Return a type's shape if every size is known, and otherwise None."""
    axes = type_.tensor_type.shape.dim
    if type_.tensor_type.HasField("shape") and all(axis.HasField("dim_value") for axis in axes):
        return tuple(axis.dim_value for axis in axes)
    return None


def check_size(value: Value) -> None:
    if value.rank > MAX_RANK:
        raise ShapeError(f"a tensor has {value.rank} dimensions, and the limit is {MAX_RANK}")
    if any(bounds(size)[1] < 0 for size in value.shape):
        raise ShapeError(f"shape {list(value.shape)} has a negative size")
    if max(bounds(size)[0] for size in (value.size, *value.shape)) > MAX_ELEMENTS:
        raise ShapeError(
            f"shape {list(value.shape)} is over the limit of {MAX_ELEMENTS:,} elements"
        )


class Tensors:
    """A factory for the values of one model, which remembers the ONNX types of the opaque ones."""

    def __init__(self, folder: Path | None, dtypes: frozenset[str] = DTYPES) -> None:
        self._folder, self._dtypes = folder, dtypes
        self._opaque_types: dict[Value, onnx.TypeProto] = {}
        self._names: dict[int, str] = {}
        self._open_sizes: dict[str, int] = {}
        """The open sizes by the names that they have in types, which ONNX's inference passes on."""

    def variable(self, type_: onnx.TypeProto) -> Value:
        """Return a new value of this type.

        It is opaque if its shape is unknown or its type unsupported.
        """
        shape, dtype = self.shape_in(type_), dtype_name(type_.tensor_type.elem_type)
        if shape is not None and dtype in self._dtypes:
            return Value(shape, dtype)
        value = Value(shape or (), OPAQUE)
        self._opaque_types[value] = type_
        return value

    def shape_in(self, type_: onnx.TypeProto) -> Shape | None:
        """Return a type's shape if every size is a number or one of our open sizes."""
        axes = type_.tensor_type.shape.dim
        known = tuple(size for size in map(self.size_of, axes) if size is not None)
        return known if type_.tensor_type.HasField("shape") and len(known) == len(axes) else None

    def size_of(self, axis: onnx.TensorShapeProto.Dimension) -> int | None:
        return (
            axis.dim_value if axis.HasField("dim_value") else self._open_sizes.get(axis.dim_param)
        )

    def open_axes(self, type_: onnx.TypeProto) -> list[int]:
        """Return the axes of a type that have one of our open sizes."""
        axes = type_.tensor_type.shape.dim
        return [axis for axis, each in enumerate(axes) if each.dim_param in self._open_sizes]

    def at_size(self, type_: onnx.TypeProto, size: int) -> onnx.TypeProto:
        """Return a copy of a type with this number in place of every open size."""
        fixed = deepcopy(type_)
        for axis in self.open_axes(type_):
            fixed.tensor_type.shape.dim[axis].dim_value = size
        return fixed

    def tensor_type(self, element_type: int, shape: Sequence[int | None] | None) -> onnx.TypeProto:
        """Return ONNX's type for a shape that may have open sizes, and None for unknown ones."""
        axes = [self._name_of(n) if isinstance(n, Size) else n for n in shape or ()]
        return helper.make_tensor_type_proto(element_type, None if shape is None else axes)

    def _name_of(self, size: int) -> str:
        name = self._names.setdefault(size, f"aoe.size{len(self._names)}")
        self._open_sizes[name] = size
        return name

    def constant(self, tensor: onnx.TensorProto) -> Value:
        """Return a constant whose elements are read only when they are needed."""
        value = self.variable(helper.make_tensor_type_proto(tensor.data_type, tensor.dims))
        value.load = lambda: read_tensor(tensor, self._folder)
        return value

    def checked_type_of(self, value: Value) -> onnx.TypeProto:
        """Return the type, with no shape, by which ONNX judges a node that has a lowering.

        PyTorch writes bfloat16 in any opset, though many operators took it only in later ones.
        """
        if value.dtype == BFLOAT16:
            return helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
        return self.type_of(value, with_shape=False)

    def type_of(self, value: Value, *, with_shape: bool = True) -> onnx.TypeProto:
        if value.dtype == OPAQUE:
            return self._opaque_types[value]
        shape = value.shape if with_shape else None
        return self.tensor_type(_ELEMENT_TYPES[value.dtype], shape)


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> Array:
    """Return a tensor's elements. Raises `FileNotFoundError` if they are in an absent file."""
    if (path := external_file(tensor, folder)) and not (folder and path.exists()):
        raise FileNotFoundError(errno.ENOENT, "External weights are absent", str(path))
    try:
        return numpy_helper.to_array(tensor, str(folder))
    except (onnx.checker.ValidationError, ValueError, TypeError, KeyError, OSError) as error:
        raise InputError(
            f"Weight {tensor.name!r} cannot be read ({error}). Copy or export the model again."
        ) from None


def external_file(tensor: onnx.TensorProto, folder: Path | None) -> Path | None:
    """Return the file that holds a tensor's elements, or None if the model holds them.

    The file may be absent. Raises `InputError` if it lies outside the model's folder.
    """
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    root = os.path.realpath(folder or ".")
    if "\0" in location or Path(root) not in Path(os.path.realpath(Path(root, location))).parents:
        raise InputError(
            f"Weight {tensor.name!r} is stored at {location!r}, which leads outside the model's "
            "folder. Keep external data beside the model, as a file and not a link."
        )
    return Path(folder or ".", location)
