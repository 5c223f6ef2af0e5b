"""The rule that recognises the rotary position embedding which exporters decompose."""

from aoe.rewrites.net import Net
from aoe.rewrites.nodes import Node, Tensor
from aoe.rewrites.rule import rule
from aoe.rewrites.rules.patterns import axes_of, axis_of, operands, with_scalar

_KEEPING_HALVES = ("Cos", "Sin", "Cast", "Identity", "Unsqueeze", "Reshape", "Mul")


@rule("Add")
def recognise_rotary(net: Net, node: Node) -> Tensor | None:
    """Make RotaryEmbedding (opset 23) of x * cos + concat(-x[half:], x[:half]) * sin."""
    if node.output.dtype not in ("float32", "float16", "bfloat16"):
        return None
    for terms in operands(node):
        straight, crossed = (term.only_from("Mul") for term in terms)
        if not straight or not crossed:
            return None
        for swapped, sin in operands(crossed):
            x = _before_rotate_half(swapped)
            cos = next((table for each, table in operands(straight) if each is x), None)
            if x and cos and _is_rotary_table(cos, x) and _is_rotary_table(sin, x):
                return net.add(
                    "RotaryEmbedding", x, *(_first_half(net, table) for table in (cos, sin))
                )
    return None


def _before_rotate_half(swapped: Tensor) -> Tensor | None:
    """Return the x of `concat(-x[half:], x[:half])`, or None for any other tensor."""
    concat = swapped.only_from("Concat")
    if not concat or len(concat.inputs) != 2 or swapped.rank != 4 or axis_of(concat, 0) != 3:
        return None
    negation, low = concat.input.only_from("Neg"), concat.inputs[1].made_by("Slice")
    high = negation and negation.input.made_by("Slice")
    if not low or not high or low.input is not high.input or low.input.shape != swapped.shape:
        return None
    width = (swapped.shape or ())[3]
    if not isinstance(width, int) or width % 2:
        return None
    halves = [range(width // 2), range(width // 2, width)]
    return low.input if [_columns(low, width), _columns(high, width)] == halves else None


def _columns(slice_: Node, width: int) -> range | None:
    starts, ends = slice_.get("starts"), slice_.get("ends")
    if axes_of(slice_, 4) != [3] or not starts or not ends or slice_.get("steps", [1]) != [1]:
        return None
    kept: range = range(width)[starts[0] : ends[0]]
    return kept


def _is_rotary_table(table: Tensor, x: Tensor) -> bool:
    """Return whether RotaryEmbedding can take `table` as its table of cosines or of sines.

    The operator takes a row for each token, and one angle for both members of a pair.
    """
    batch, _, tokens, width = x.shape or ()
    if table.shape != (batch, 1, tokens, width):
        return False
    while (producer := table.made_by(*_KEEPING_HALVES)) is not None:
        table, number = with_scalar(producer) if producer.op == "Mul" else (producer.input, 1.0)
        if number is None or (table.shape or ())[-1:] != (width,):
            return False
    concat = table.made_by("Concat")
    if not concat or concat.inputs != [concat.input] * 2:
        return False
    return axis_of(concat, 0) == (table.rank or 0) - 1


def _first_half(net: Net, table: Tensor) -> Tensor:
    half = int((table.shape or ())[3]) // 2
    return net.add("Squeeze", net.add("Slice", table, starts=[0], ends=[half], axes=[3]), axes=[1])
