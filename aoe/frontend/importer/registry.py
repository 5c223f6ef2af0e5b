"""Holds the table of lowerings, and passes a node's inputs and attributes to one.

A lowering takes the node's inputs by position and its attributes by name. What ONNX moved from an
attribute to an input is one parameter, read with `integers` or `numbers`, or with `extents` if it
may hold open sizes. A lowering may also ask
for `graph` or `output_count`. It raises `UnsupportedError` to leave the node to the host.

An operator that ONNX does not define is named `domain::type`, or `::type` in the default domain.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeAlias, TypeVar

from aoe.kernels.errors import OpenSizeError, ShapeError, UnsupportedError
from aoe.kernels.ir.graph import Graph
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.sizes import is_open

Integers: TypeAlias = Expr | Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Expr | Sequence[Expr]])

_LONGEST_LIST = 2**16
_signature = lru_cache(maxsize=1024)(inspect.signature)


class Body(Protocol):
    """A subgraph attribute, as a lowering receives it. Each call adds its nodes once more."""

    def inlined(self, inputs: Sequence[Expr]) -> list[Expr]:
        """Add the subgraph's nodes, and return its outputs. Any with no lowering go to the host."""

    def lowered(self, inputs: Sequence[Expr]) -> list[Expr]:
        """Add the subgraph's nodes, and return its outputs.

        Raises `UnsupportedError` unless all of them lower.
        """

    def hands_on(self, source: int, result: int) -> bool:
        """Return whether the output at `result` is just the input at `source`."""


@dataclass(frozen=True, slots=True)
class Lowering:
    """A function that lowers one ONNX operator to primitives, from opset `since` on."""

    function: Callable[..., Expr | Sequence[Expr]]
    since: int
    ignored: tuple[str, ...]

    def apply(
        self,
        graph: Graph,
        inputs: Sequence[Expr | None],
        attributes: Mapping[str, Any],
        output_count: int,
    ) -> Sequence[Expr]:
        signature = _signature(self.function)
        context = {"graph": graph, "output_count": output_count}
        keywords = {name: item for name, item in context.items() if name in signature.parameters}
        for name, item in attributes.items():
            if name in signature.parameters:
                keywords[name] = item
            elif name not in self.ignored:
                raise UnsupportedError(f"attribute {name} is not supported")
        try:
            results = self.function(*inputs, **keywords)
        except (ShapeError, ZeroDivisionError) as error:
            # Lowerings need not allow for empty tensors. The host knows if such a node is valid.
            if any(x.value.size == 0 and x.shape != (0,) for x in inputs if x):
                raise UnsupportedError("a tensor has no elements") from None
            # Nor need they know that sizes of different forms may be equal.
            if any(is_open(*x.shape) or x.value.sizes is not None for x in inputs if x):
                raise OpenSizeError(f"with its sizes open, {error}") from None
            raise
        return [results] if isinstance(results, Expr) else results


LOWERINGS: dict[str, list[Lowering]] = defaultdict(list)


def lowers(
    *op_types: str, since: int = 1, ignoring: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Register a lowering from opset `since` on, `ignoring` attributes that change no result."""

    def register(function: Function) -> Function:
        for op_type in op_types:
            LOWERINGS[op_type].append(Lowering(function, since, ignoring))
        return function

    return register


def find_lowering(op_type: str, opset: int) -> Lowering | None:
    """Return the newest lowering of an operator that applies at this opset, if there is one."""
    candidates = [each for each in LOWERINGS.get(op_type, ()) if each.since <= opset]
    return max(candidates, key=lambda each: each.since, default=None)


def numbers(source: Expr | Sequence[float] | float | None) -> list[Any]:
    """Return an attribute's numbers, or those of an input that must be constant."""
    if not isinstance(source, Expr):
        return [source] if isinstance(source, int | float) else list(source or ())
    if not is_open(source.value.size) and source.value.size > _LONGEST_LIST:
        raise ShapeError(f"a tensor of shape {list(source.shape)} stands for a short list")
    return list(source.value.elements().ravel().tolist())


def integers(source: Integers | None) -> list[int]:
    return [int(number) for number in numbers(source)]


def extents(source: Integers | None) -> list[int]:
    """Return what `integers` does, but these may be open sizes."""
    if isinstance(source, Expr) and source.value.sizes is not None and "int" in source.dtype:
        return list(source.value.sizes.flat)
    return integers(source)


def extent(source: Expr) -> Any:
    """Return what `number` does, but it may be an open size."""
    is_size = source.value.sizes is not None and source.value.size == 1
    return extents(source)[0] if is_size else number(source)


def number(source: Expr | float) -> Any:
    listed = numbers(source)
    if len(listed) != 1:
        raise ShapeError(f"{len(listed)} numbers stand where one is expected")
    return listed[0]
