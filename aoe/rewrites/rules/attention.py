"""Rules that let attention read keys and values in place, and not scaled or repeated copies."""

from typing import cast

from aoe.kernels.ir.formats import Shape, is_float
from aoe.kernels.ir.sizes import is_open, nominal
from aoe.rewrites.net import Net
from aoe.rewrites.nodes import Dimensions, Node, Tensor
from aoe.rewrites.rule import rule
from aoe.rewrites.rules.patterns import axis_of, permutation, with_scalar

_WITHIN_ROWS = ("Add", "Sub", "Mul", "Div", "Max", "Where", "IsNaN", "Tanh", "Cast", "Softmax")
_SWAP_LAST_AXES = [0, 1, 3, 2]
_LONGEST_CHAIN = 12
_MIN_SCALE = 1 / 256
"""The smallest scale of attention scores, which is one over the width of the widest heads."""


@rule("MatMul")
def scale_queries(net: Net, node: Node) -> Tensor | None:
    """Make q @ (k * c) into (q * c) @ k, if k is the larger, is repeated, or is stored anyway."""
    q, scaled = node.inputs
    scaling = scaled.only_from("Mul", "Div")
    if not scaling or scaled.is_constant or q.is_constant:
        return None
    k, number = with_scalar(scaling)
    if not number or not is_float(q.dtype or ""):
        return None
    # Any other scale is there to bring k into range, and could take q out of float16's.
    if not _MIN_SCALE <= (number if scaling.op == "Mul" else 1 / number) <= 1:
        return None
    source = _before_transpose(k)
    is_larger = q.count is not None and k.count is not None and nominal(k.count - q.count) > 0
    if not (is_larger or source.is_pinned or _before_repeat(source)):
        return None
    scaled_q = net.add(scaling.op, q, net.constant(number, q.dtype))
    return net.add("MatMul", _with_shape(scaled_q, q.shape), k)


@rule("MatMul", *_WITHIN_ROWS)
def group_queries(net: Net, node: Node) -> Tensor | None:
    """Stack the queries that share a key-value head as rows, in place of repeating that head."""
    if (shape := _in_heads(node.output)) is None:
        return None
    grouped = _grouped_matmul(net, node) if node.op == "MatMul" else _grouped_step(net, node)
    return grouped and net.add("Reshape", grouped, shape=shape)


def _grouped_matmul(net: Net, node: Node) -> Tensor | None:
    """Rewrite [n, h * g, s, d] @ repeat([n, h, d, t]) as [n, h, g * s, d] @ [n, h, d, t]."""
    left, right = node.inputs
    repeated, shape = _before_transpose(right), _in_heads(left)
    shared = _before_repeat(repeated)
    if not shared or not shape or shape[:2] != _sizes(node.output)[:2]:
        return None
    if shape[1] != _sizes(repeated)[1]:
        return None
    rows = _stacked(net, left, _sizes(shared)[1])
    columns = shared if right is repeated else net.add("Transpose", shared, perm=_SWAP_LAST_AXES)
    return _with_shape(
        net.add("MatMul", rows, columns), (*_sizes(rows)[:3], _sizes(node.output)[3])
    )


def _grouped_step(net: Net, node: Node) -> Tensor | None:
    """Apply a node between the two matmuls to the stacked scores, so nothing rearranges them."""
    scores = next(filter(None, map(_stacked_scores, node.inputs)), None)
    if not scores or scores.count != node.output.count:
        return None
    if node.op == "Softmax":
        is_new = node.schema is not None and node.schema.since_version >= 13
        if axis_of(node, -1 if is_new else 1) != 3:
            return None
    (_, heads, rows, _), groups = _sizes(node.output), _sizes(scores)[1]
    operands = []
    for x in node.inputs:
        if x.count is None:
            return None
        spans = (1, 1, 1, *_sizes(x))[-3:-1]
        if spans == (1, 1):
            operands.append(x)
        elif spans == (heads, rows) and x.rank == 4:
            operands.append(_stacked(net, x, groups))
        elif spans == (1, rows):
            repeats = [1, 1, heads // groups, 1][-len(_sizes(x)) :]
            operands.append(net.add("Tile", x, repeats=repeats))
        else:
            return None
    return _with_shape(net.add(node.op, *operands, **node.attributes), scores.shape)


def _stacked(net: Net, x: Tensor, groups: int) -> Tensor:
    """View [n, h * g, s, d] as [n, h, g * s, d], where h is `groups`."""
    batch, heads, rows, columns = _sizes(x)
    shape = (batch, groups, heads // groups * rows, columns)
    if (reshape := x.made_by("Reshape")) and reshape.input.shape == shape:
        return reshape.input
    return _with_shape(net.add("Reshape", x, shape=shape), shape)


def _with_shape(x: Tensor, shape: Dimensions | None) -> Tensor:
    """Give a new tensor its shape, which a compile does not infer and the next match needs."""
    x.shape = shape
    return x


def _stacked_scores(x: Tensor) -> Tensor | None:
    """Return what `x` is a view of, if that is a matmul's result with several heads stacked."""
    reshape = x.made_by("Reshape")
    if not reshape or not (old := _in_heads(reshape.input)) or not (new := _in_heads(x)):
        return None
    if (old[0], old[3]) != (new[0], new[3]) or old[1] == new[1] or new[1] % old[1]:
        return None
    reached = {reshape.input}
    for _ in range(_LONGEST_CHAIN):
        if any(each.made_by("MatMul") for each in reached):
            return reshape.input
        producers = filter(None, (each.made_by(*_WITHIN_ROWS) for each in reached))
        reached = {each for producer in producers for each in producer.inputs if each.shape == old}
    return None


def _before_transpose(x: Tensor) -> Tensor:
    transpose = x.made_by("Transpose")
    return transpose.input if transpose and permutation(transpose) == _SWAP_LAST_AXES else x


def _before_repeat(x: Tensor) -> Tensor | None:
    """Return the [n, h, t, d] tensor each of whose heads `x` repeats several times in a row."""
    reshape = x.made_by("Reshape")
    expand = reshape and reshape.input.made_by("Expand")
    unsqueeze = expand and expand.input.made_by("Unsqueeze", "Reshape")
    if not expand or not unsqueeze or not (shape := _in_heads(x)):
        return None
    if not (source := _in_heads(unsqueeze.input)):
        return None
    batch, heads, *rest = source
    copies = shape[1] // heads
    found = (expand.input.shape, expand.output.shape, shape)
    wanted = (
        (batch, heads, 1, *rest),
        (batch, heads, copies, *rest),
        (batch, heads * copies, *rest),
    )
    return unsqueeze.input if found == wanted else None


def _in_heads(x: Tensor) -> Shape | None:
    return (
        _sizes(x)
        if x.rank == 4 and x.count not in (None, 0) and not is_open(_sizes(x)[1])
        else None
    )


def _sizes(x: Tensor) -> Shape:
    """Return the shape of a tensor whose dimensions are known to be numbers or open sizes."""
    return cast(Shape, x.shape)
