"""The names under which the IR's classes and fields are stored, and hashed into bank keys.

In each table a key is today's Python name, and a value is the stored name. After a rename, change
the key alone: a new value would orphan users' records and compiled models. Classes are listed by
name so that every module of the IR can import this one.
"""

from __future__ import annotations

from dataclasses import fields
from functools import cache
from typing import Any

from aoe.kernels.ir.size_forms import size_from_json, size_to_json
from aoe.kernels.ir.sizes import Size

CLASSES = {
    # Primitives
    "Bfloat16Conv": "Bfloat16Conv",
    "Bfloat16MatMul": "Bfloat16MatMul",
    "BlockMatMul": "BlockMatMul",
    "Concat": "Concat",
    "Conv": "Conv",
    "ExactConv": "ExactConv",
    "ExactMatMul": "ExactMatMul",
    "Gather": "Gather",
    "Handwritten": "Handwritten",
    "Iota": "Iota",
    "Map": "Map",
    "MatMul": "MatMul",
    "NarrowMatMul": "NarrowMatMul",
    "Pad": "Pad",
    "Reduce": "Reduce",
    "Reshape": "Reshape",
    "SevenBitMatMul": "SevenBitMatMul",
    "Slice": "Slice",
    "Transpose": "Transpose",
    "Window": "Window",
    # What else the key of a graph or of a plan names
    "Branch": "Branch",
    "Collect": "Collect",
    "ControlStep": "ControlStep",
    "HostProgram": "HostProgram",
    "HostStep": "HostStep",
    "Join": "Join",
    "Merge": "Merge",
    "Part": "Part",
    "Repeat": "Repeat",
    "View": "View",
}

_CONV = {"slides": "slides", "group_outputs": "group_outputs", "packed": "packed"}
_MATMUL = {"transpose_a": "transpose_a", "transpose_b": "transpose_b"}

FIELDS = {
    # Primitives
    "Bfloat16Conv": _CONV,
    "Bfloat16MatMul": _MATMUL,
    "BlockMatMul": _MATMUL | {"bits": "bits", "columns": "columns"},
    "Concat": {"axis": "axis"},
    "Conv": _CONV,
    "ExactConv": _CONV,
    "ExactMatMul": _MATMUL,
    "Gather": {"axis": "axis"},
    "Handwritten": {"function": "function", "script": "script"},
    "Iota": {"start": "start", "count": "count"},
    "Map": {"function": "function"},
    "MatMul": _MATMUL,
    "NarrowMatMul": _MATMUL | {"fits": "fits"},
    "Pad": {"before": "before", "after": "after", "value": "value"},
    "Reduce": {"reducer": "reducer", "axes": "axes"},
    "Reshape": {"shape": "shape"},
    "SevenBitMatMul": _MATMUL,
    "Slice": {"starts": "starts", "steps": "steps", "shape": "shape"},
    "Transpose": {"permutation": "permutation"},
    "Window": {"reducer": "reducer", "slides": "slides"},
    # The other parts of workloads and plans
    "PlanTensor": {"type": "type", "name": "name", "strip": "strip"},
    "Slide": {
        "size": "size",
        "stride": "stride",
        "dilation": "dilation",
        "before": "before",
        "after": "after",
    },
    "Step": {"primitive": "primitive", "arguments": "arguments", "dtype": "dtype"},
    "TensorType": {"shape": "shape", "dtype": "dtype", "format": "format", "place": "place"},
    # The scripts of hand-written kernels
    "Allocate": {
        "buffer": "buffer",
        "memory": "memory",
        "shape": "shape",
        "dtype": "dtype",
        "slots": "slots",
    },
    "Cut": {"number": "number", "extent": "extent", "step": "step"},
    "Global": {"shape": "shape", "dtype": "dtype"},
    "Operate": {"kind": "kind", "function": "function", "target": "target", "sources": "sources"},
    "Region": {"holder": "holder", "starts": "starts", "sizes": "sizes"},
    "Script": {"inputs": "inputs", "output": "output", "knobs": "knobs", "body": "body"},
    "Tiles": {"cuts": "cuts", "on_cores": "on_cores", "body": "body"},
}

OPTIONAL_FIELDS = {"Step": {"revision": "revision"}, "TensorType": {"spare": "spare"}}
"""Fields that are left out while at their defaults. List a new field here, to keep old keys."""


def stored_name(kind: type) -> str:
    """Return the name that stands for a class in keys and files."""
    return CLASSES[kind.__name__]


def stored_field_names(kind: type) -> dict[str, str]:
    """Return the stored name of each of a class's fields, by its Python name."""
    return FIELDS[kind.__name__] | OPTIONAL_FIELDS.get(kind.__name__, {})


def to_stored(value: Any) -> Any:
    """Convert a value of the IR to JSON data, with its fields under their stored names."""
    if isinstance(value, tuple | list):
        return [to_stored(item) for item in value]
    if not hasattr(value, "__dataclass_fields__"):
        return size_to_json(value) if isinstance(value, Size) else value
    kind: type = type(value)
    names = FIELDS[kind.__name__]
    data = {stored: to_stored(getattr(value, name)) for name, stored in names.items()}
    for name, stored in OPTIONAL_FIELDS.get(kind.__name__, {}).items():
        if (item := getattr(value, name)) != _defaults(kind)[name]:
            data[stored] = to_stored(item)
    return data


def from_stored(kind: type, data: Any) -> dict[str, Any]:
    """Return the arguments that make a `kind` from its stored fields, with lists as tuples.

    Raises `TypeError` unless the data is a mapping of that class's fields.
    """
    names, arguments = _python_names(kind), {}
    for stored, value in {**data}.items():
        if stored not in names:
            raise TypeError(f"it has an unknown field {stored!r}")
        arguments[names[stored]] = _field_from_stored(value)
    return arguments


def _field_from_stored(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(size_from_json(item) if _is_size(item) else item for item in value)
    return size_from_json(value) if _is_size(value) else value


def _is_size(value: Any) -> bool:
    return isinstance(value, dict) and "sum" in value


@cache
def _python_names(kind: type) -> dict[str, str]:
    return {stored: name for name, stored in stored_field_names(kind).items()}


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}
