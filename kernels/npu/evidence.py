"""Which of a chip's recorded errors apply to a plan. Its work decides that, and never its name."""

from __future__ import annotations

from collections.abc import Callable
from math import fsum, prod

from aoe.kernels.ir.formats import HALF_TYPES
from aoe.kernels.ir.primitives import Conv, MatMul
from aoe.kernels.ir.workload import Workload
from aoe.kernels.margins import Margins, Work
from aoe.kernels.npu.chip import Chip, WorkKind, load_chip
from aoe.kernels.npu.costs import LINE_BYTES

WIDEST_RANGE = 3
"""A range whose ends are further apart than this says nothing."""

KIND_NAMES: dict[WorkKind, str] = {
    "convolutional": "convolutional networks",
    "transformer": "transformers",
    "aligned_matmul": "single matmuls",
    "unaligned_matmul": "single unaligned matmuls",
}

_FARTHEST = 3
"""How many times shorter or longer than any that was measured a time may be."""
_MOST = 0.75
_FEWEST_LAYERS = 3
_FEWEST_ROWS = 16
"""With fewer rows than a fractal has, as in a decoder's step, a matmul only streams its weights."""
_MATMUL_CHIP = "Ascend910B3"


class UnlikeAnyError(Exception):
    """The work is of no kind that we keep errors for. The message says how it differs."""


def margins_of(chip: Chip, work: Work, total_us: float) -> Margins:
    """Return the margins of a plan that takes `total_us`, with all that its host does."""
    evidence = chip.evidence
    if evidence is None:
        return Margins(no_range_reason="our error on this chip is not known")
    if evidence.figures != chip.fingerprint:
        return Margins(no_range_reason="this chip's figures are not those that were measured")
    try:
        kind = kind_of_work(chip, work, total_us)
    except UnlikeAnyError as error:
        return Margins(no_range_reason=str(error))
    if (errors := evidence.kinds.get(kind)) is None:
        name = KIND_NAMES[kind]
        return Margins(no_range_reason=f"our error on {name} is not known for this chip")
    if not errors.shortest_us / _FARTHEST <= total_us <= errors.longest_us * _FARTHEST:
        size = "shorter" if total_us < errors.shortest_us else "longer"
        return Margins(no_range_reason=f"its time is far {size} than any that was measured")
    if errors.factor**2 > WIDEST_RANGE:
        return Margins(None, errors.gain_error, "it would be wider than threefold")
    return Margins(errors.factor, errors.gain_error)


def matmul_gain_error(chip: Chip, matmul: Workload) -> float:
    """Return our error in the gain of one tiling of a matmul over another.

    A chip that has no such figure takes that of the Atlas A2 whose trials were published.
    """
    known = (
        errors.gain_error
        for each in (chip, load_chip(_MATMUL_CHIP))
        if each.evidence and (errors := each.evidence.kinds.get(kind_of_matmul(matmul)))
    )
    return next(error for error in known if error is not None)


def kind_of_matmul(matmul: Workload) -> WorkKind:
    """Tell matmuls whose rows are whole cache lines from those that must be converted first."""
    operands = (matmul.inputs[each] for each in matmul.head.arguments[:2])
    is_aligned = all(x.shape[-1] * x.layout.itemsize % LINE_BYTES == 0 for x in operands)
    return "aligned_matmul" if is_aligned else "unaligned_matmul"


def kind_of_work(chip: Chip, work: Work, total_us: float) -> WorkKind:
    """Return the kind of a plan. Raises `UnlikeAnyError`."""
    products = [(kernel, us) for kernel, us in work if kernel.workload.multiply_adds]
    workloads = [kernel.workload for kernel, _ in products]
    products_us = fsum(us for _, us in products)
    layers = len({kernel.origins[0] for kernel, _ in products})

    def share(has: Callable[[Workload], bool]) -> float:
        own = sum(workload.multiply_adds for workload in workloads if has(workload))
        return own / sum(workload.multiply_adds for workload in workloads)

    if fsum(us for _, us in work) + chip.overheads.inference_us < _MOST * total_us:
        raise UnlikeAnyError("over a quarter of the time is the host's")
    # A float32 product runs as three of 16-bit operands, so only its results tell it apart.
    if products and (share(_has_16_bits) < _MOST or share(_has_float32_result) > 0.5):
        raise UnlikeAnyError("our error is known only for 16-bit floats")
    if not products or products_us < (1 - _MOST) * total_us:
        raise UnlikeAnyError("too little of the time is in convolutions and matmuls")
    if layers == 1 and _is_matmul(workloads[0]):
        if products_us < _MOST * total_us:
            raise UnlikeAnyError("over a quarter of the time is outside its one matmul")
        if _is_batched(workloads[0]):
            raise UnlikeAnyError("our error on batched matmuls is not known")
        return kind_of_matmul(workloads[0])
    if layers < _FEWEST_LAYERS:
        raise UnlikeAnyError("it has far fewer layers than any model that was measured")
    if share(_is_image_convolution) >= _MOST:
        return "convolutional"
    if share(_is_matmul) >= _MOST and any(map(_is_batched, workloads)):
        if share(_is_thin) >= _MOST:
            raise UnlikeAnyError("our error on a decoder's steps is not known")
        return "transformer"
    raise UnlikeAnyError("its work is neither mostly 2-D convolutions nor a transformer's")


def _has_16_bits(workload: Workload) -> bool:
    return workload.dtypes[workload.head.arguments[0]] in HALF_TYPES


def _has_float32_result(workload: Workload) -> bool:
    return workload.output.dtype == "float32"


def _is_image_convolution(workload: Workload) -> bool:
    primitive = workload.head.primitive
    return isinstance(primitive, Conv) and len(primitive.slides) == 2


def _is_matmul(workload: Workload) -> bool:
    return isinstance(workload.head.primitive, MatMul)


def _is_batched(workload: Workload) -> bool:
    """Return whether it is a matmul with many right operands, as attention has one a head."""
    return _is_matmul(workload) and prod(workload.argument_shapes(workload.head)[1][:-2]) > 1


def _is_thin(workload: Workload) -> bool:
    if not _is_matmul(workload):
        return False
    return workload.multiply_adds < _FEWEST_ROWS * prod(workload.argument_shapes(workload.head)[1])
