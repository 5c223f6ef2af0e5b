"""Parses and validates one entry of a single-operator file."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from aoe.frontend.frameworks.builder import Names
from aoe.frontend.frameworks.fields import Fields
from aoe.frontend.importer.tensors import MAX_RANK
from aoe.kernels.ir.formats import Array
from aoe.options.side_files.text import json_object

TYPE_NUMBERS = {
    "FLOAT": 0, "FLOAT16": 1, "INT8": 2, "INT32": 3, "UINT8": 4, "INT16": 6, "UINT16": 7,
    "UINT32": 8, "INT64": 9, "UINT64": 10, "DOUBLE": 11, "BOOL": 12, "COMPLEX64": 16,
    "COMPLEX128": 17, "BFLOAT16": 27, "UNDEFINED": 28,
}  # fmt: skip
"""Ascend's number for each of ONNX's element types."""
_FORMAT_NUMBERS = {
    "NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "HWCN": 16, "NDHWC": 27,
    "FRACTAL_NZ": 29, "NCDHW": 30, "RESERVED": 40,
}  # fmt: skip
_BLOCKED_FORMATS = ("NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ")
_ALIASES = {
    "FLOAT32": "FLOAT", "FP32": "FLOAT", "FP16": "FLOAT16", "HALF": "FLOAT16", "FLOAT64": "DOUBLE",
    "BF16": "BFLOAT16",
}  # fmt: skip
_ATTRIBUTE_TYPES = r"(list_?)?(bool|int|float|string)|list_?list_?int|data_type"
_MAX_ELEMENTS = 2**31 - 1
_LONGEST_FILE_NAME = 128


class EntryError(Exception):
    def __init__(self, code: str, cause: str) -> None:
        super().__init__(cause)
        self.code = code


@contextmanager
def with_error_code(code: str, where: str = "") -> Iterator[None]:
    """Turn a `ValueError` in the block into an `EntryError` with this code, prefixed by `where`."""
    try:
        yield
    except ValueError as error:
        raise EntryError(code, f"{where}{error}") from None


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    type: str
    format: str
    shape: tuple[int, ...]
    """The size of each axis, or -1 where it is open."""
    value: Array | None
    label: str
    """This tensor's part of the model's file name."""

    @property
    def is_omitted(self) -> bool:
        return self.type == "UNDEFINED"

    @property
    def onnx_type(self) -> int:
        return int(getattr(TensorProto, self.type))


@dataclass(frozen=True, slots=True)
class Entry:
    op: str
    file_name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attributes: Fields


def read_entry(index: int, document: Any) -> Entry:
    with with_error_code("E10026"):
        entry = json_object(document, "it")
        if not isinstance(op := entry.get("op"), str) or not re.fullmatch(r"[\w.]+", op.strip()):
            raise ValueError('it has no "op" that names an operator type')
    op, names = op.strip(), Names()
    inputs = _tensors(entry, "input_desc", "x", names)
    outputs = _tensors(entry, "output_desc", "y", names)
    if not outputs or any(tensor.is_omitted for tensor in outputs):
        raise EntryError("E10027", "output_desc must give each output, with its type")
    default_name = "_".join([str(index), op, *(tensor.label for tensor in (*inputs, *outputs))])
    name = _file_name(str(entry.get("name") or "").strip()).lstrip(".-")
    name = name or _file_name(default_name).replace(".", "_")
    return Entry(op, name, inputs, outputs, _attributes(entry))


def _file_name(name: str) -> str:
    """Keep the letters, accents and digits of any script, within the bytes that a name may have."""
    kept = (c if c in "_.-" or unicodedata.category(c)[0] in "LMN" else "_" for c in name)
    return "".join(kept).encode()[:_LONGEST_FILE_NAME].decode(errors="ignore")


def type_name(given: object) -> str:
    """Return ONNX's name for an element type that is given by any of its names, or by number."""
    return _named("type", given, TYPE_NUMBERS)


def _named(what: str, given: object, numbers: Mapping[str, int]) -> str:
    text = re.sub("^(ACL_)?(DT_|FORMAT_)?", "", str(given).strip().upper())
    name = ({str(number): name for name, number in numbers.items()} | _ALIASES).get(text, text)
    if name not in numbers:
        cause = "is missing" if given is None else f"is '{given}'"
        raise ValueError(f"{what} {cause}; the known ones are {', '.join(numbers)}")
    return name


def _listed(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"{what} is missing or not a list")  # noqa: TRY004 - the file is at fault
    return value


def _fields(name: str, value: Any) -> Fields:
    rows = value if isinstance(value, list) else [value]
    items = [item for row in rows for item in (row if isinstance(row, list) else [row])]
    return Fields({name: [str(item).strip() for item in items]})


def _integers(value: Any, what: str, minimum: int) -> list[int]:
    return _fields(what, _listed(value, what)).integers(what, minimum)


def _tensors(entry: Mapping[str, Any], key: str, stem: str, names: Names) -> list[Tensor]:
    with with_error_code("E10027"):
        descriptions = _listed(entry.get(key), key)
    tensors = []
    for index, each in enumerate(descriptions):
        with with_error_code("E10027", f"in {key} {index}, "):
            description = json_object(each, "the tensor")
            name = str(description.get("name") or "").strip() or f"{stem}{index}"
            name.encode()  # JSON can hold half of a surrogate pair, and protobuf cannot.
            tensors.append(_tensor(names.fresh(name), description))
    return tensors


def _tensor(name: str, description: Mapping[str, Any]) -> Tensor:
    layout = _named("format", description.get("format", "ND"), _FORMAT_NUMBERS)
    kind = type_name(description.get("type"))
    shape = _integers(description.get("shape", [] if kind == "UNDEFINED" else None), "shape", -1)
    label = "_".join(map(str, (TYPE_NUMBERS[kind], _FORMAT_NUMBERS[layout], *shape)))
    if layout in _BLOCKED_FORMATS:
        layout = _named("origin_format", description.get("origin_format", layout), _FORMAT_NUMBERS)
        if layout in _BLOCKED_FORMATS:
            raise ValueError(f"format {layout} needs a plain origin_format and an origin_shape")
        shape = _integers(description.get("origin_shape"), "origin_shape", -1)
        _warn("Tensor '%s' is taken in its origin_format, %s.", name, layout)
    if -1 in shape and description.get("shape_range"):
        shape = _at_upper_ends(name, shape, description["shape_range"])
    if len(shape) > MAX_RANK or prod(max(size, 1) for size in shape) > _MAX_ELEMENTS:
        raise ValueError(f"shape is over {MAX_RANK} dimensions or {_MAX_ELEMENTS:,} elements")
    is_const = _fields("is_const", description.get("is_const", False)).flag("is_const", False)
    value = _constant(description.get("const_value"), kind, shape) if is_const else None
    return Tensor(name, kind, layout, tuple(shape), value, label)


def _at_upper_ends(name: str, shape: list[int], given: Any) -> list[int]:
    """Replace each open size by the upper end of its `shape_range`."""
    ranges = [_integers(each, "shape_range", -1) for each in _listed(given, "shape_range")]
    axes = [axis for axis, size in enumerate(shape) if size == -1]
    if len(ranges) == len(shape):
        ranges = [ranges[axis] for axis in axes]
    if len(ranges) != len(axes) or any(len(r) != 2 or -1 < r[1] < max(r[0], 1) for r in ranges):
        raise ValueError("shape_range needs one [low, high] for each -1 in shape")
    highs = {axis: high for axis, (_, high) in zip(axes, ranges, strict=True)}
    largest = [highs.get(axis, size) for axis, size in enumerate(shape)]
    if largest != shape:
        _warn("Tensor '%s' is taken at the upper end of its shape_range: %s.", name, largest)
    return largest


def _constant(given: Any, kind: str, shape: list[int]) -> Array:
    if kind == "UNDEFINED" or -1 in shape:
        raise ValueError("a constant needs a type and a fixed shape")
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    items = _listed(given, "const_value")
    fields = _fields("const_value", [int(x) if isinstance(x, bool) else x for x in items])
    values = (fields.integers if dtype.kind in "iub" else fields.numbers)("const_value")
    if len(values) != prod(shape):
        raise ValueError(f"const_value has {len(values)} values, but shape is {shape}")
    try:
        with np.errstate(over="raise"):
            return np.array(values, dtype).reshape(shape)
    except ArithmeticError:
        raise ValueError(f"const_value does not fit in {kind}") from None


def _attributes(entry: Mapping[str, Any]) -> Fields:
    attributes = Fields()
    with with_error_code("E10030"):
        for each in _listed(entry.get("attr") or [], "attr"):
            attribute = json_object(each, "an attribute")
            if not isinstance(name := attribute.get("name"), str) or not (name := name.strip()):
                raise EntryError("E10029", "an attribute has no name")
            kind, value = str(attribute.get("type")).strip().lower(), attribute.get("value")
            if not re.fullmatch(_ATTRIBUTE_TYPES, kind) or value is None or name in attributes:
                raise ValueError(
                    f"attribute {name} must be given once, with a known type and a value"
                )
            fields = _fields(name, type_name(value) if kind == "data_type" else value)
            if kind.endswith(("int", "float")):
                (fields.integers if kind.endswith("int") else fields.numbers)(name)
            attributes.values |= fields.values
    return attributes


def _warn(message: str, *arguments: object) -> None:
    logging.getLogger("aoe").warning(message, *arguments)
