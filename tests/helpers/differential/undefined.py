"""Recognises nodes that have no one right result on their operands. These are drawn again."""

import numpy as np
from onnx import helper


def words(text):
    return set(text.split())


MOVES = words(
    """Compress Concat ConcatFromSequence Constant ConstantOfShape CenterCropPad DepthToSpace
    Dropout Expand EyeLike Flatten Gather GatherElements GatherND Identity OneHot Pad Reshape
    ReverseSequence Shape Size Slice SpaceToDepth Split Squeeze TensorScatter Tile Transpose Trilu
    Unsqueeze Where If"""
)
"""These compute nothing."""
ORDERINGS = words(
    """ArgMax ArgMin Clip GlobalMaxPool Hardmax Max MaxPool Min ReduceMax ReduceMin Relu Sign
    ThresholdedRelu TopK Unique"""
)
"""These are exact, but ONNX does not say where a NaN stands in their order."""
EXACT = words(
    """Abs Cast CastLike Ceil Equal Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Neg
    NonZero Round"""
)
"""These give the same result in any implementation."""
_IEEE = words(
    """Acos Acosh Add Asin Asinh Atan Atanh Cos Cosh Div Erf Exp LeakyRelu Log Mul Reciprocal
    Sigmoid Sin Sinh Sqrt Sub Tan Tanh"""
)
"""These are one function each, which IEEE 754 defines for every operand."""
_TAKING_MASKS = {"Softmax", "LogSoftmax", "ReduceLogSumExp"}
_SUMMING_INTEGERS = ("Reduce", "Pow", "Gemm", "MatMul", "Einsum", "Cum", "Mean", "PRelu", "Shrink")
_SQUARE_ROOT_OF_RANGE = 1e18


def why_undefined(node, values):
    """Return why a node's result is not defined on these operands, or None if it is."""
    op, operands = node.op_type, [values[name] for name in node.input if name]
    floats = [x.astype(float) for x in operands if x.dtype.kind == "f"]
    if op in ("Cast", "CastLike"):
        return _why_cast_is_undefined(node, operands)
    is_own = node.domain or op in ("MatMulInteger", "QLinearMatMul")
    if is_own and ("MatMul" in op or "Gemm" in op) and not all(x.size for x in operands):
        return "ONNX Runtime's own products leave a sum of no terms unwritten"
    if ("Conv" in op or "MatMul" in op or "Gemm" in op) and _may_saturate(operands):
        return "without VNNI, ONNX Runtime adds pairs of products of bytes in 16 bits"
    if op in MOVES:
        return None
    if op == "Clip" and _lacks_a_bound(node) and any(np.isinf(x).any() for x in floats):
        return "without a bound, ONNX Runtime clips an infinity and onnx.reference does not"
    if op == "ReduceLogSumExp" and (operands[0] == np.finfo("float32").min).any():
        return "ONNX Runtime takes the lowest float for -inf in a sum of exponentials"
    if op in ORDERINGS:
        return "NaN in an ordering" if any(np.isnan(x).any() for x in floats) else None
    if operands[0].dtype.kind in "iu" and (reason := _why_integers_are_undefined(op, operands)):
        return reason
    if op in EXACT or op in _IEEE:
        return None
    for x in floats:
        if op in _TAKING_MASKS:
            x = np.maximum(x, -1)
        largest = np.abs(x).max(initial=0)
        if largest and not 1 / _SQUARE_ROOT_OF_RANGE < largest < _SQUARE_ROOT_OF_RANGE:
            return "a formula's steps may leave float32's range, in an order that is open"
    return None


def _lacks_a_bound(node):
    return len([*filter(None, node.input[1:]), *node.attribute]) < 2


def _may_saturate(operands):
    factors = [x for x in operands if x.dtype.itemsize == 1 and x.size]
    if len(factors) < 2 or factors[0].dtype != "int8":
        return False  # The generators keep signed weights to 7 bits.
    reach = np.abs(factors[0].astype(int)).max()
    return any(x.dtype == "uint8" and 2 * reach * int(x.max()) >= 2**15 for x in factors)


def _why_cast_is_undefined(node, operands):
    x = operands[0]
    if node.op_type == "Cast":
        [to] = (each.i for each in node.attribute if each.name == "to")
    dtype = operands[1].dtype if operands[1:] else helper.tensor_dtype_to_np_dtype(to)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits, x = np.iinfo(dtype), x.astype(float)
        if not ((x >= limits.min) & (x < limits.max)).all():
            return "a float is cast to an integer type that cannot hold it"
    return None


def _why_integers_are_undefined(op, operands):
    x, last = operands[0], operands[-1]
    limits = np.iinfo(x.dtype)
    if op in ("Div", "Mod") and (
        not last.all() or ((x == limits.min).any() and (last == -1).any())
    ):
        return "an integer division by zero, or one that overflows"
    if op == "BitShift" and ((last < 0) | (last >= limits.bits)).any():
        return "a shift by the whole width"
    if op.startswith(_SUMMING_INTEGERS) and "Integer" not in op:
        # ONNX Runtime takes some of these through doubles, and saturates others.
        sizes = np.abs(x.astype(float))
        with np.errstate(all="ignore"):
            if "Prod" in op:
                bound = np.maximum(sizes, 1).prod()
            elif op == "Pow":
                bound = np.inf if (last < 0).any() else (sizes ** last.astype(float)).max(initial=0)
            else:
                bound = max(np.square(each.astype(float)).sum() for each in operands)
        if not bound < min(limits.max, 2**53):
            return "an integer formula may overflow"
    return None
