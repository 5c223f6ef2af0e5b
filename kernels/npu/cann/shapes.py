"""What one of our kernels is to MatMulV3."""

from __future__ import annotations

from math import prod
from typing import cast, get_args

from aoe.kernels.ir.primitives import Map, MatMul
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.cann.knowledge import ElementType, MatmulShape
from aoe.kernels.npu.cann.safety import is_atlas_a2
from aoe.kernels.npu.chip import Chip


def is_matmul(workload: Workload) -> bool:
    return isinstance(workload.head.primitive, MatMul)


def shape_of(workload: Workload, chip: Chip) -> MatmulShape:
    """Return the MatMulV3 call that a matmul kernel stands for, or raise `ValueError` with why not.

    The formats of our plan are not CANN's. On Atlas A2 a framework passes both operands in ND; on
    other chips MatMulV3 takes only fractal weights. Whatever is fused after the bias is another
    operator to CANN, and no part of the key.
    """
    head, shapes = workload.head, workload.argument_shapes(workload.head)
    matmul = head.primitive
    assert isinstance(matmul, MatMul)
    left, right = (workload.inputs[operand] for operand in head.arguments[:2])
    if left.dtype != right.dtype or left.dtype not in get_args(ElementType):
        raise ValueError(f"MatMulV3 does not multiply {left.dtype} by {right.dtype}")
    *batches, rows, columns = workload.shapes[len(workload.inputs)]
    if prod(right.shape[:-2]) > 1 or (matmul.transpose_a and prod(batches) > 1):
        raise ValueError("its batch does not fold into M, so CANN runs BatchMatMul")
    return MatmulShape(
        prod(batches) * rows,
        columns,
        matmul.depth(shapes),
        cast(ElementType, left.dtype),
        matmul.transpose_a,
        matmul.transpose_b,
        bias=_adds_a_bias(workload, columns),
        b_fractal=not is_atlas_a2(chip),
    )


def describe(shape: MatmulShape) -> str:
    """Return a summary such as `MatMulV3 M=128 N=4096 K=1024 float16, B transposed, bias`."""
    traits = {
        "A transposed": shape.trans_a,
        "B transposed": shape.trans_b,
        "A in NZ": shape.a_fractal,
        "B in NZ": shape.b_fractal,
        "bias": shape.bias,
    }
    sizes = f"MatMulV3 M={shape.m} N={shape.n} K={shape.k} {shape.dtype}"
    return ", ".join([sizes, *(trait for trait, holds in traits.items() if holds)])


def _adds_a_bias(workload: Workload, columns: int) -> bool:
    """Return whether the step after the product adds one number to each column."""
    product = len(workload.inputs)
    if len(workload.steps) < 2 or workload.steps[1].primitive != Map("add"):
        return False
    others = [value for value in workload.steps[1].arguments if value != product]
    shapes = [workload.shapes[value] for value in others]
    return len(shapes) == 1 and shapes[0][-1:] == (columns,) and prod(shapes[0]) == columns
