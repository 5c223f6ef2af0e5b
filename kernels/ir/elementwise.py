"""The element-wise functions and reductions that primitives can name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ml_dtypes import finfo

from aoe.kernels.ir.formats import BFLOAT16, Array, is_float, kind_of

SMALLEST_NORMAL_HALF = float(np.finfo("float16").smallest_normal)
LARGEST_HALF = float(np.finfo("float16").max)


@dataclass(frozen=True, slots=True)
class Function:
    """What a function computes, and the vector instructions that it is made of."""

    compute: Callable[..., Any]
    simple_steps: int = 1
    """Adds, multiplies, comparisons and the like."""
    slow_steps: int = 0
    """Exponentials, logarithms, roots and divisions."""
    is_predicate: bool = False
    rescales: bool = False
    """It computes in float32 whatever it is given, and rounds and saturates an integer result."""


def _erf(x: Array) -> Any:
    # numpy has none. Abramowitz and Stegun 7.1.26, good to 1.5e-7.
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    t = 1 / (1 + 0.3275911 * np.abs(wide))
    series = ((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736
    square = wide * wide
    far = np.copysign(1 - (series * t + 0.254829592) * t * np.exp(-square), wide)
    # Near 0 that difference cancels, and Taylor's series takes over.
    near = wide * (1.1283791671 + square * (-0.3761263890 + square * 0.1128379167))
    return np.where(square < 0.015, near, far)


def _fast_erf(x: Array) -> Any:
    # The curve behind GELU's tanh form, good to 4e-4.
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    return 2 * _sigmoid(wide * (2.2567583 + 0.2018219 * wide * wide)) - 1


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x.astype(np.promote_types(x.dtype, np.float32))))


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b  # Integer division rounds toward zero.


def _power(base: Array, exponent: Array) -> Any:
    return np.power(base, exponent) if base.dtype.kind == "f" else np.float_power(base, exponent)


FUNCTIONS: dict[str, Function] = {
    "cast": Function(lambda x: x),
    "add": Function(np.add),
    "sub": Function(np.subtract),
    "mul": Function(np.multiply),
    "div": Function(_divide, 0, 1),
    "exact_div": Function(_divide, 0, 1),  # Never done as a multiplication by the reciprocal.
    "pow": Function(_power, 1, 2),
    "max": Function(np.maximum),
    "min": Function(np.minimum),
    "relu": Function(lambda x: np.maximum(x, x.dtype.type(0))),
    "neg": Function(np.negative),
    "abs": Function(np.abs),
    "sign": Function(np.sign, 3),
    "floor": Function(np.floor, 2),
    "ceil": Function(np.ceil, 2),
    "round": Function(np.rint, 2),
    "reciprocal": Function(np.reciprocal),
    "sqrt": Function(np.sqrt, 0, 1),
    "exp": Function(np.exp, 0, 1),
    "log": Function(np.log, 0, 1),
    "sigmoid": Function(_sigmoid, 3, 1),
    "tanh": Function(np.tanh, 4, 2),
    "erf": Function(_erf, 12, 1),
    "fast_erf": Function(_fast_erf, 8, 1),
    "sin": Function(np.sin, 14),
    "cos": Function(np.cos, 14),
    "tan": Function(np.tan, 20, 1),
    "asin": Function(np.arcsin, 16, 1),
    "acos": Function(np.arccos, 17, 1),
    "atan": Function(np.arctan, 16, 1),
    "sinh": Function(np.sinh, 4, 2),
    "cosh": Function(np.cosh, 3, 2),
    "asinh": Function(np.arcsinh, 6, 2),
    "acosh": Function(np.arccosh, 4, 2),
    "atanh": Function(np.arctanh, 4, 2),
    "log1p": Function(np.log1p, 4, 2),
    "expm1": Function(np.expm1, 8, 1),
    "bitwise_not": Function(np.invert),
    "bitwise_and": Function(np.bitwise_and),
    "bitwise_or": Function(np.bitwise_or),
    "bitwise_xor": Function(np.bitwise_xor),
    "shift_left": Function(np.left_shift),
    "shift_right": Function(np.right_shift),
    "quantize": Function(lambda x, scale, zero: np.rint(x / scale) + zero, 2, rescales=True),
    "dequantize": Function(lambda q, scale, zero: (q - zero) * scale, 2, rescales=True),
    "scale_shift": Function(lambda x, a, c: x * a + c, 2, rescales=True),
    "scaled_sum": Function(lambda x, a, y, b, c: x * a + c + y * b, 3, rescales=True),
    "where": Function(np.where),
    "equal": Function(np.equal, is_predicate=True),
    "less": Function(np.less, is_predicate=True),
    "less_equal": Function(np.less_equal, is_predicate=True),
    "not": Function(np.logical_not, is_predicate=True),
    "and": Function(np.logical_and, is_predicate=True),
    "or": Function(np.logical_or, is_predicate=True),
    "xor": Function(np.logical_xor, is_predicate=True),
}

REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def neutral_element(reducer: str, dtype: str) -> float:
    """Return the value that leaves a reduction unchanged."""
    if reducer in ("sum", "prod"):
        return float(reducer == "prod")
    if is_float(dtype):
        return -np.inf if reducer == "max" else np.inf
    if dtype == "bool":
        return reducer == "min"
    return np.iinfo(dtype).min if reducer == "max" else np.iinfo(dtype).max


def narrow(values: Array, dtype: str) -> Array:
    """Convert a constant, keeping finite values finite: a mask of -3.4e38 must not become -inf.

    Nor does a tensor of tiny numbers become all zeros, which would hide their loss from a run.
    """
    if kind_of(values.dtype) != "f" or not is_float(dtype):
        return values.astype(dtype, copy=False)
    if np.dtype(dtype).itemsize < values.itemsize:
        largest, least = float(finfo(dtype).max), float(finfo(dtype).smallest_subnormal)
        low, high = values.min(initial=0), values.max(initial=0)
        if not -largest <= low <= high <= largest:
            values = np.where(np.isfinite(values), values.clip(-largest, largest), values)
        elif values.ndim and 0 < max(-low, high) < least:
            values, peak = values.copy(), np.abs(values).argmax()
            values.flat[peak] = np.copysign(least, values.flat[peak])
    return values.astype(dtype, copy=False)


def apply(function: str, arguments: Sequence[Array], dtype: str) -> Array:
    """Compute one function as the hardware would: round the operands, then the result.

    Arguments of rank 0 are scalars, which follow the type of the tensors beside them.
    """
    if FUNCTIONS[function].rescales:
        return _rescaled(FUNCTIONS[function], arguments, dtype)
    working = dtype if is_float(dtype) else None
    if working is None:
        working = next(filter(is_float, (a.dtype.name for a in arguments if a.ndim)), None)
    with np.errstate(all="ignore"):
        if working is not None and function != "cast":  # A cast overflows, even of a scalar.
            arguments = [_as_working_type(argument, working) for argument in arguments]
        return np.asarray(FUNCTIONS[function].compute(*arguments)).astype(dtype, copy=False)


def _rescaled(function: Function, arguments: Sequence[Array], dtype: str) -> Array:
    with np.errstate(all="ignore"):
        result = function.compute(*(each.astype(np.float32, copy=False) for each in arguments))
        if not is_float(dtype):
            result = np.rint(result).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(result).astype(dtype, copy=False)


def _as_working_type(argument: Array, working: str) -> Array:
    if argument.dtype.kind == "b":
        return argument
    held = argument.astype(working, copy=False) if argument.ndim else narrow(argument, working)
    # Nothing computes in bfloat16: it only holds operands and results.
    return held.astype(np.float32) if working == BFLOAT16 else held
