"""What a session tells of its model, in ONNX Runtime's terms."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import TypeAlias

Axis: TypeAlias = int | str | None

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}


@dataclass(frozen=True, slots=True)
class NodeArg:
    """An input or an output. An axis is a size, a name, or None if it has neither."""

    name: str
    type: str
    """Such as "tensor(float)" or "seq(tensor(int64))"."""
    shape: list[Axis]

    @property
    def dtype(self) -> str | None:
        """The name that numpy gives the elements, or None if this is not a tensor."""
        kind, _, element = self.type.removesuffix(")").partition("(")
        return _DTYPES.get(element, element) if kind == "tensor" else None


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    """What a model's file says of it."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True, slots=True)
class Description:
    """All that a session must know of a model without parsing it."""

    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    """The initializers that a run may give other values."""
    metadata: ModelMetadata
    unranked: list[str]
    """The inputs whose number of axes is open."""
    weight_files: list[str]
    """The other files that hold weights, from the model's folder."""
    other_operators: list[list[str]]
    """The domain and type of each operator that a custom one could stand for."""
    probe: str = ""
    """In hexadecimal, a model that returns empty weights of the same names, if it has any."""

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Description:
        data = json.loads(stored)
        for key in ("inputs", "outputs", "overridable"):
            data[key] = [NodeArg(**each) for each in data[key]]
        return cls(**data | {"metadata": ModelMetadata(**data["metadata"])})


def tensor_type(dtype: str) -> str:
    """Return ONNX Runtime's name for a tensor of a numpy type."""
    return f"tensor({next((name for name, own in _DTYPES.items() if own == dtype), dtype)})"
