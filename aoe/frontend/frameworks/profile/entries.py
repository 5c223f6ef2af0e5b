"""Turns a profiled operator into an entry of a single-operator file.

The table has no attributes, and gives shapes as they are stored. So each function here works out
the plain shapes, and the simplest attributes that turn the inputs into the output.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import combinations, permutations, product
from math import isqrt
from typing import Any, NamedTuple

from aoe.frontend.frameworks.profile.table import Operand, Signature
from aoe.kernels.ir.formats import BFLOAT16

BLOCKED_FORMATS = ("NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ")

_MAX_RANK = 8
_BFLOAT16_NAMES = ("BF16", "BFLOAT16")


class _Rebuilt(NamedTuple):
    op: str
    inputs: Sequence[Operand]
    output: Operand
    attributes: Mapping[str, int | list[int]] = {}


def entry_of(signature: Signature, name: str, dtypes: Collection[str] = ()) -> dict[str, Any]:
    """Return an operator's entry. Raises `ValueError` with the reason if it cannot be rebuilt.

    Unless the target's `dtypes` have bfloat16, float16 stands in for it, at the same rates.
    """
    if signature.is_communication:
        raise ValueError("it is communication")
    if (rebuild := _REBUILDERS.get(signature.type.lower())) is None:
        raise ValueError("its type is not known")
    half = "BFLOAT16" if BFLOAT16 in dtypes else "FLOAT16"
    inputs, outputs = (
        [x._replace(type=half) if x.type in _BFLOAT16_NAMES else x for x in operands]
        for operands in (signature.inputs, signature.outputs)
    )
    if not inputs or not outputs or any(len(x.shape) > _MAX_RANK for x in (*inputs, *outputs)):
        raise ValueError("its operands are missing, or have too many axes")
    rebuilt = rebuild(inputs, outputs[0])
    return {
        "op": rebuilt.op,
        "name": name,
        "input_desc": list(map(_described, rebuilt.inputs)),
        "output_desc": [_described(rebuilt.output)],
        "attr": [
            {"name": key, "type": "list_int" if isinstance(value, list) else "int", "value": value}
            for key, value in rebuilt.attributes.items()
        ],
    }


def _described(operand: Operand) -> dict[str, Any]:
    shape, kind, layout = _plain(operand)
    return {"shape": list(shape), "type": kind, "format": layout}


def _plain(operand: Operand) -> Operand:
    """Undo a blocked format. The padding of its last block counts as data, as it does in time."""
    match operand.format, operand.shape:
        case "NC1HWC0", (n, c1, h, w, c0):
            return operand._replace(shape=(n, c1 * c0, h, w), format="NCHW")
        case "FRACTAL_NZ", (*batch, n1, m1, m0, n0):
            return operand._replace(shape=(*batch, m1 * m0, n1 * n0), format="ND")
        case (("NCHW" | "NHWC"), (_, _, _, _)):
            return operand
    if "FRACTAL" in operand.format or "C1" in operand.format:
        raise ValueError(f"it has an operand in {operand.format}")
    return operand._replace(format="ND")


def _first(inputs: Sequence[Operand], count: int) -> list[Operand]:
    if len(inputs) < count:
        raise ValueError(f"it has fewer than {count} inputs")
    return [_plain(each) for each in inputs[:count]]


def _as_it_is(op: str, count: int, inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    if len({x.type for x in inputs[:count]}) > 1:
        raise ValueError("its inputs differ in type")
    return _Rebuilt(op, _first(inputs, count), output)


def _with_scalar(op: str, inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    return _Rebuilt(op, [inputs[0], Operand((), inputs[0].type, "ND")], output)


def _matmul(inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    (a, b), result = _first(inputs, 2), _plain(output)
    if min(len(each.shape) for each in (a, b, result)) < 2:
        raise ValueError("an operand is not a matrix")
    # Where only some operands are blocked, only those have their sizes rounded up.
    is_blocked = any(each.format in BLOCKED_FORMATS for each in (*inputs[:2], output))
    slack = 31 if is_blocked else 0
    for turns_a, turns_b in product((False, True), repeat=2):
        (m, k), (depth, n) = _turned(a.shape[-2:], turns_a), _turned(b.shape[-2:], turns_b)
        pairs = ((m, result.shape[-2]), (k, depth), (n, result.shape[-1]))
        if all(abs(first - second) <= slack for first, second in pairs):
            m, k, n = map(min, pairs)
            operands = [
                a._replace(shape=(*a.shape[:-2], *_turned((m, k), turns_a))),
                b._replace(shape=(*b.shape[:-2], *_turned((k, n), turns_b))),
                *(Operand((n,), a.type, "ND") for bias in inputs[2:3] if bias.shape),
            ]
            result = result._replace(shape=(*result.shape[:-2], m, n))
            flags = {"adj_x1": int(turns_a), "adj_x2": int(turns_b)}
            return _Rebuilt("BatchMatMulV2", operands, result, flags)
    raise ValueError("its shapes do not make a product")


def _turned(matrix: Sequence[int], is_turned: bool) -> tuple[int, ...]:
    return tuple(reversed(matrix) if is_turned else matrix)


def _convolution(inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    if [each.format for each in (*inputs[:2], output)] != ["NC1HWC0", "FRACTAL_Z", "NC1HWC0"]:
        raise ValueError("its operands are not in NC1HWC0 and FRACTAL_Z")
    x, result, packed = _plain(inputs[0]), _plain(output), inputs[1].shape
    (_, channels, *sides), (_, filters, *output_sides) = x.shape, result.shape
    blocks = inputs[0].shape[1]
    side = isqrt(packed[0] // blocks) if len(packed) == 4 and blocks else 0
    if not side or side**2 * blocks != packed[0]:
        raise ValueError("its window is not a square")
    groups = 1
    if packed[1] * packed[2] < filters:
        if packed[1] > 1 or channels != filters:
            raise ValueError("its groups do not show in the table")
        groups = channels
    weights = Operand((filters, channels // groups, side, side), x.type, "NCHW")
    bias = [Operand((filters,), x.type, "ND") for each in inputs[2:3] if each.shape]
    strides, pads = zip(*map(partial(_stride_and_pad, side), sides, output_sides), strict=True)
    attributes: dict[str, int | list[int]] = {
        "strides": [1, 1, *strides],
        "pads": [pad for pad in pads for _ in range(2)],
        "groups": groups,
    }
    return _Rebuilt("Conv2D", [x, weights, *bias], result, attributes)


def _stride_and_pad(window: int, size: int, output_size: int) -> tuple[int, int]:
    for stride, pad in product(range(1, max(window, 4) + 1), range(window // 2, -1, -1)):
        if (size + 2 * pad - window) // stride + 1 == output_size:
            return stride, pad
    raise ValueError("no stride gives its output")


def _normalization(op: str, count: int, inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    x, *parameters = _first(inputs, count)
    parameters = [each._replace(type=x.type) for each in parameters]
    axis = "begin_norm_axis" if op == "LayerNorm" else "axis"
    return _Rebuilt(op, [x, *parameters], output, {axis: -len(parameters[0].shape)})


def _reduction(op: str, inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    shape, wanted = _plain(inputs[0]).shape, _plain(output).shape
    for count in range(1, len(shape) + 1):
        for axes in combinations(reversed(range(len(shape))), count):
            kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
            if wanted in (kept, tuple(size for at, size in enumerate(shape) if at not in axes)):
                attributes = {"axes": sorted(axes), "keep_dims": int(wanted == kept)}
                return _Rebuilt(op, inputs[:1], output, attributes)  # type: ignore[arg-type]
    raise ValueError("no axes give its output")


def _transpose(inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    shape, wanted = _plain(inputs[0]).shape, _plain(output).shape
    _, *orders = permutations(range(len(shape)))
    fitting = [order for order in orders if tuple(shape[axis] for axis in order) == wanted]
    if not fitting:
        raise ValueError("no order of axes gives its output")
    return _Rebuilt("TransposeD", inputs[:1], output, {"perm": list(fitting[0])})


def _concat(inputs: Sequence[Operand], output: Operand) -> _Rebuilt:
    sizes = zip(_plain(inputs[0]).shape, _plain(output).shape, strict=False)
    axis = next((axis for axis, (part, whole) in enumerate(sizes) if part != whole), 0)
    return _Rebuilt("ConcatD", inputs, output, {"concat_dim": axis})


_UNARY = (
    *("Abs", "Cast", "Cos", "Erf", "Exp", "FastGelu", "Gelu", "LeakyRelu", "Log", "LogSoftmaxV2"),
    *("Neg", "Reciprocal", "Relu", "Rsqrt", "Sigmoid", "Sin", "SoftmaxV2", "Sqrt", "Square"),
    *("SwiGlu", "Swish", "Tanh"),
)
_BINARY = ("Add", "AddV2", "BiasAdd", "Div", "Maximum", "Minimum", "Mul", "Pow", "RealDiv", "Sub")
_BY_TYPE: dict[str, Callable[[Sequence[Operand], Operand], _Rebuilt]] = {
    **{f"{batch}MatMul{v}": _matmul for batch in ("", "Batch") for v in ("", "V2", "V3")},
    **dict.fromkeys(("Conv2D", "DepthwiseConv2D"), _convolution),
    **{f"LayerNorm{v}": partial(_normalization, "LayerNorm", 3) for v in ("", "V3", "V4")},
    "RmsNorm": partial(_normalization, "RMSNormalization", 2),
    **{
        f"Reduce{kind}{suffix}": partial(_reduction, f"Reduce{kind}D")
        for kind in ("Sum", "Mean", "Max", "Min")
        for suffix in ("", "D")
    },
    **dict.fromkeys(("Transpose", "TransposeD"), _transpose),
    **dict.fromkeys(("ConcatD", "ConcatV2D"), _concat),
    **{op: partial(_as_it_is, op, 1) for op in _UNARY},
    **{op: partial(_as_it_is, op, 2) for op in _BINARY},
    **{f"{op}s": partial(_with_scalar, op) for op in ("Add", "Mul")},
}
_REBUILDERS = {op.lower(): rebuild for op, rebuild in _BY_TYPE.items()}
