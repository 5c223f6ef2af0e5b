"""The formats in which a processor's kernels can read and write their tensors.

Images have their channels last. A convolution's window is then a few dense runs, and a 1x1
convolution is a matmul with no copy.
"""

from __future__ import annotations

from itertools import product

from aoe.kernels.cpu.fusion import links_of
from aoe.kernels.cpu.stages.window import image_slides
from aoe.kernels.ir.formats import FEW_CHANNELS, Format, layout_of
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.primitives import Conv, MatMul, Transpose, Window
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.ir.workload import TensorType, Workload
from aoe.kernels.lowering import FormatChoice

_BOTH: tuple[Format, ...] = ("NHWC", "ND")


def format_choices(workload: Workload, *, wide: bool) -> list[FormatChoice]:
    """Return the formats that a kernel can take and give, the preferred first.

    With `wide`, it adds the choices that only a search of formats tries.
    """
    head, rank = workload.head.primitive, len(workload.output.shape)
    is_chain = len(links_of(workload) or ()) > 1
    if isinstance(head, Conv):
        (_, channels, *_), *_ = workload.argument_shapes(workload.head)
        channels = nominal(channels)
        reads_planes = not image_slides(workload) and (wide or channels <= FEW_CHANNELS)
        sources = _BOTH[::-1] if channels <= FEW_CHANNELS else _BOTH
        pairs = list(product(sources if reads_planes else _BOTH[:1], _BOTH if wide else _BOTH[:1]))
    elif rank < 3 or is_chain or isinstance(head, MatMul | Handwritten):
        pairs = [("ND", "ND")]
    elif wide or isinstance(head, Transpose):
        pairs = list(product(_BOTH[::-1], _BOTH[::-1]))
    else:
        order = _BOTH if isinstance(head, Window) and image_slides(workload) else _BOTH[::-1]
        pairs = [(format, format) for format in order]
    return list(dict.fromkeys(_choice(workload, *pair) for pair in pairs))


def _choice(workload: Workload, source: Format, result: Format) -> FormatChoice:
    """Return each input's allowed formats, given those of the head's operand and the result."""
    convs = [step for step in workload.steps if isinstance(step.primitive, Conv)]
    weights = {value for step in convs for value in step.arguments[1:]}
    own = set(workload.head.arguments)

    def formats(value: int, operand: TensorType) -> tuple[Format, ...]:
        if value in weights or len(operand.shape) < 3:
            return ("ND",)
        wanted = source if value in own else result
        is_either = layout_of(operand.shape, operand.dtype, "NHWC").is_row_major
        is_image = convs and value == workload.head.arguments[0]
        return (
            wanted,
            *(other for other in _BOTH if other != wanted and is_either and not is_image),
        )

    return tuple(formats(*each) for each in enumerate(workload.inputs)), result
