"""Represents ONNX nodes and tensors as linked objects, with what is known of each tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from math import prod
from typing import Any, TypeAlias

import numpy as np
import onnx

from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Origin

Dimension: TypeAlias = int | str
"""A size, or a symbol. Equal symbols are equal sizes; different ones may be equal too."""
Dimensions: TypeAlias = tuple[Dimension, ...]

SHORT = 1024
"""A constant of up to this many elements counts as a parameter, and a larger one as a weight."""


@dataclass(eq=False, repr=False)
class Tensor:
    """An input, a constant or a node's output."""

    name: str
    dtype: str | None = None
    """The numpy name of the element type, or None if it is unknown."""
    shape: Dimensions | None = None
    """The dimensions, or None if they are unknown. A dynamic dimension is a string, or
    in a compile an open size."""
    load: Callable[[], Array] | None = None
    sizes: Dimensions | None = None
    """The elements, as dimensions, if the tensor is computed from shapes."""
    producer: Node | None = None
    readers: dict[Node, list[int]] = field(default_factory=dict)
    """The nodes that read it, each with its positions among that node's inputs."""
    is_pinned: bool = False
    """Whether it must keep its name, as it is a graph output or a subgraph reads it."""

    @property
    def is_constant(self) -> bool:
        """Whether the elements are known before the model runs."""
        return self.load is not None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None unless every dimension is fixed."""
        fixed = [size for size in self.shape or () if isinstance(size, int)]
        return prod(fixed) if len(fixed) == self.rank else None

    @property
    def count(self) -> int | None:
        """What `size` is, but in a compile with open sizes it may be one of those."""
        known = [size for size in self.shape or () if not isinstance(size, str)]
        return prod(known) if len(known) == self.rank else None

    @property
    def array(self) -> Array:
        """The elements of a constant. Raises `ValueError` for any other tensor."""
        if self.load is None:
            raise ValueError(f"{self.name!r} is not a constant")
        return self.load()

    @property
    def short_array(self) -> Array | None:
        """The elements of a constant that is short and not in an absent file, or else None."""
        if not self.is_constant or self.size is None or self.size > SHORT:
            return None
        try:
            return self.array
        except FileNotFoundError:
            return None  # A model can be tuned without its external data.

    @cached_property
    def digest(self) -> bytes:
        return sha256(np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data).digest()

    def hold(self, array: Array) -> None:
        """Make this tensor a constant with the elements of `array`."""
        self.dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
        self.shape, self.load = array.shape, lambda: array

    def made_by(self, *op_types: str) -> Node | None:
        """Return the producer if it has one of these types, or else None."""
        return self.producer if self.producer and self.producer.op in op_types else None

    def only_from(self, *op_types: str) -> Node | None:
        """Return what `made_by` does, but None if anything else reads this tensor.

        A producer that is returned therefore goes away when its one reader is replaced.
        """
        return None if self.is_pinned or len(self.readers) > 1 else self.made_by(*op_types)


ABSENT = Tensor("")
"""Stands for an optional input that is left out."""


@dataclass(eq=False, repr=False)
class Node:
    """An ONNX node, linked to the tensors that it reads and produces."""

    proto: onnx.NodeProto
    """Holds the type and the attributes. The names in it may be out of date."""
    schema: onnx.defs.OpSchema | None
    inputs: list[Tensor]
    """The input tensors in order, with `ABSENT` for an optional one that is left out."""
    outputs: list[Tensor]
    name: str = ""
    origins: tuple[Origin, ...] = ()
    position: int = 0
    captures: list[Tensor] = field(default_factory=list)
    """The tensors of this graph that the node's subgraphs read."""
    is_removed: bool = False

    @cached_property
    def op(self) -> str:
        """The type, with the domain before it unless it is one of ONNX's own operators."""
        is_own = self.schema is not None and not self.schema.domain
        return self.proto.op_type if is_own else f"{self.proto.domain}.{self.proto.op_type}"

    @property
    def input(self) -> Tensor:
        """The first input."""
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        """The first output."""
        return self.outputs[0]

    @property
    def reads(self) -> list[Tensor]:
        """The distinct tensors that the node or its subgraphs read."""
        return [each for each in dict.fromkeys(self.inputs + self.captures) if each is not ABSENT]

    @property
    def is_dead(self) -> bool:
        return not any(each.readers or each.is_pinned for each in self.outputs)

    @property
    def attributes(self) -> dict[str, Any]:
        values = {each.name: onnx.helper.get_attribute_value(each) for each in self.proto.attribute}
        return {k: v.decode(errors="replace") if type(v) is bytes else v for k, v in values.items()}

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute, or the input of that name as a flat list, or else `default`.

        The result is None if that input is not a short constant.
        """
        for formal, tensor in zip(self.schema.inputs if self.schema else (), self.inputs):  # noqa: B905
            if formal.name == name and tensor is not ABSENT:
                array = tensor.short_array
                return None if array is None else array.ravel().tolist()
        return self.attributes.get(name, default)

    def to_proto(self) -> onnx.NodeProto:
        proto = onnx.NodeProto()
        proto.CopyFrom(self.proto)
        if proto.name != self.name:  # An empty name that is set differs from an absent one.
            proto.name = self.name
        proto.input[:] = [each.name for each in self.inputs]
        proto.output[:] = [each.name for each in self.outputs]
        return proto
