"""Checks the nodes that ONNX has no schema for, against their lowerings' annotations."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Annotated, Any, TypeAlias, get_args, get_origin

from aoe.frontend.importer.registry import Function, lowers
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.quantized import BYTES
from aoe.kernels.ir.sizes import may_be_equal, nominal

MICROSOFT = "com.microsoft"

_FLOATS = ("float16", "bfloat16", "float32", "float64")
Floats: TypeAlias = Annotated[Expr, _FLOATS]
"""A floating-point input. All those of one node have the same type."""
Bytes: TypeAlias = Annotated[Expr, BYTES]
Indices: TypeAlias = Annotated[Expr, ("int32", "int64")]


def lowers_checked(
    op_type: str, *, domain: str = MICROSOFT, ignoring: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Register a lowering whose signature stands for the operator's schema.

    Its positional parameters are the inputs, and its keyword-only ones the attributes.
    """

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        positional = [each for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
        keywords = {each.name: each for each in parameters if each.kind == each.KEYWORD_ONLY}
        is_variadic = any(each.kind == each.VAR_POSITIONAL for each in parameters)

        @wraps(function)
        def checked(*inputs: Expr | None, **attributes: Any) -> Expr | Sequence[Expr]:
            count = len(positional)
            named, further = [*inputs, *[None] * count][:count], inputs[count:]
            if not is_variadic and any(further):
                raise UnsupportedError(f"only its first {count} inputs are supported")
            _check_inputs(positional, named)
            _check_attributes(keywords, attributes)
            return function(*named, *(further if is_variadic else ()), **attributes)

        lowers(f"{domain}::{op_type}", ignoring=ignoring)(checked)
        return function

    return register


def _check_inputs(parameters: Sequence[inspect.Parameter], inputs: Sequence[Expr | None]) -> None:
    float_types = set()
    for parameter, x in zip(parameters, inputs, strict=True):
        kind, is_optional = _without_none(parameter.annotation)
        if x is None and not is_optional:
            raise ShapeError(f"its input {parameter.name} is missing")
        if x is None or get_origin(kind) is not Annotated:
            continue
        if x.dtype not in get_args(kind)[1]:
            raise UnsupportedError(f"its input {parameter.name} is {x.dtype}")
        if kind == Floats:
            float_types.add(x.dtype)
    if len(float_types) > 1:
        raise UnsupportedError(f"its inputs mix {' and '.join(sorted(float_types))}")


def _check_attributes(
    parameters: Mapping[str, inspect.Parameter], attributes: Mapping[str, Any]
) -> None:
    if unknown := attributes.keys() - parameters.keys():
        raise UnsupportedError(f"attribute {min(unknown)} is not supported")
    for name, parameter in parameters.items():
        kind, _ = _without_none(parameter.annotation)
        if name not in attributes:
            is_valid = parameter.default is not parameter.empty
        elif get_origin(kind) is Sequence:
            items = attributes[name]
            is_valid = isinstance(items, list) and all(isinstance(x, get_args(kind)) for x in items)
        else:
            is_valid = isinstance(attributes[name], kind)
        if not is_valid:
            raise ShapeError(f"its attribute {name} is missing or has the wrong type")


def _without_none(annotation: Any) -> tuple[Any, bool]:
    """Return the `T` of `T` or of `T | None`, and whether it was the latter."""
    options = get_args(annotation)
    return (options[0], True) if type(None) in options else (annotation, False)


def require_shape(name: str, x: Expr | None, *shapes: Sequence[int | None]) -> None:
    """Raise `ShapeError` unless an input is omitted or has one of the shapes. None is any size."""
    if x is None:
        return
    options = [
        [(a, b) for a, b in zip(shape, x.shape, strict=True) if a is not None and a != b]
        for shape in shapes
        if len(shape) == x.rank
    ]
    # Only open sizes can differ in form and still be equal.
    if possible := [each for each in options if all(may_be_equal(*pair) for pair in each)]:
        likeliest = min(
            possible, key=lambda each: (sum(nominal(a - b) != 0 for a, b in each), len(each))
        )
        for a, b in likeliest:
            x.graph.assume_equal(b, a)
        return
    wanted = " or ".join(str(list(shape)).replace("None", "?") for shape in shapes)
    raise ShapeError(f"its input {name} has shape {list(x.shape)}, and not {wanted}")


def broadcasts_to(x: Expr, shape: Sequence[int]) -> bool:
    """Return whether broadcasting `x` with a tensor of this shape leaves the shape as it is."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    return x.rank <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def plus(x: Expr, addend: Expr | None) -> Expr:
    """Add an optional input, which must not change the shape."""
    if addend is None:
        return x
    if not broadcasts_to(addend, x.shape):
        raise ShapeError(f"{list(addend.shape)} cannot be added to {list(x.shape)}")
    return x + addend
