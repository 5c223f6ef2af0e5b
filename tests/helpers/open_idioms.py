"""What exporters write for tensors of open shape, in ONNX's text form, with ranges to try."""

import json
import re

import numpy as np
import onnx.parser
from model_builders import ModelBuilder

END = 2**63 - 1


_OPERANDS = re.compile(r"(?<=[\w>])\(([^()]*)\)")
_LITERAL = re.compile(r"\[[^]]*\]|(?<![\w.])-?\d[\d.]*")


def parsed(text):
    """Return the model of a graph's text, in which a number or a list may stand for an operand."""
    constants = []

    def named(literal):
        array = np.array(json.loads(literal[0]))
        array = array.astype("float32") if array.dtype.kind == "f" else array
        constants.append(onnx.numpy_helper.from_array(array, f"constant{len(constants)}"))
        return constants[-1].name

    text = _OPERANDS.sub(lambda operands: _LITERAL.sub(named, operands[0]), text)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 19]> idiom {text}')
    model.graph.initializer.extend(constants)
    return model


def _image(body, **ranges):
    return f"(float[n, 2, h, w] x) => (y) {{ {body} }}", {
        "n": (1, 2),
        "h": (3, 14),
        "w": (3, 9),
    } | ranges


def _text(body, more="", **ranges):
    return f"(float[n, s, 4] x{more}) => (y) {{ {body} }}", {"n": (1, 3), "s": (1, 12)} | ranges


_LENGTH = "shape = Shape(x) s = Gather(shape, 1) wide = Unsqueeze(s, [0])"
_SIDES = "shape = Shape(x) front = Slice(shape, [0], [2]) sides = Slice(shape, [2], [4])"
_RESIZINGS = {
    "nearest_doubled": ('mode = "nearest"', "[1.0, 1.0, 2.0, 3.0]"),
    "nearest_halved": ('nearest_mode = "round_prefer_ceil"', "[1.0, 1.0, 0.5, 1.5]"),
    "linear_doubled": ('mode = "linear"', "[1.0, 1.0, 2.0, 0.75]"),
    "cubic_tripled": ('mode = "cubic", exclude_outside = 1', "[1.0, 1.0, 3.0, 0.5]"),
    "linear_corners": (
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
        "[1.0, 1.0, 2.0, 2.0]",
    ),
}
_POOLS = {
    "ceil_max_pool": "MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>",
    "ceil_pool_past_the_pads": "MaxPool<kernel_shape = [2, 2], strides = [3, 2], "
    "pads = [1, 1, 1, 1], ceil_mode = 1>",
    "same_max_pool": 'MaxPool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER">',
    "same_average": 'AveragePool<kernel_shape = [3, 3], strides = [2, 1], auto_pad = "SAME_UPPER">',
    "ceil_average": "AveragePool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>",
    "padded_average": "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], "
    "count_include_pad = 1>",
    "max_pool_over_the_image": "MaxPool<kernel_shape = [2, 2], dilations = [4, 1], "
    "pads = [1, 0, 1, 0]>",
    "global_average": "GlobalAveragePool",
}

IDIOMS = {
    **{name: _image(f"y = {pool}(x)") for name, pool in _POOLS.items()},
    **{
        name: _image(f"y = Resize<{how}>(x, , {scales})")
        for name, (how, scales) in _RESIZINGS.items()
    },
    **{
        f"{mode}_pad": _image(f'y = Pad<mode = "{mode}">(x, [0, 0, 2, 1, 0, 0, 0, 2])')
        for mode in ("reflect", "edge", "wrap")
    },
    "resized_to_a_fixed_size": _image(
        f"""{_SIDES} to = Concat<axis = 0>(front, [7, 1])
        y = Resize<mode = "linear",
        coordinate_transformation_mode = "pytorch_half_pixel">(x, , , to)"""
    ),
    "interpolated_positions": _image(
        f"""{_SIDES} to = Concat<axis = 0>([1, 1], sides)
        table = Constant<value = float[1, 1, 2, 3] {{1, 5, 2, 8, 3, 4}}>()
        positions = Resize<mode = "cubic">(table, , , to) y = Add(x, positions)"""
    ),
    "resized_through_floats": _image(
        f"""{_SIDES} f = Cast<to = 1>(sides) g = Mul(f, 1.5) r = Floor(g) i = Cast<to = 7>(r)
        to = Concat<axis = 0>(front, i) y = Resize(x, , , to)"""
    ),
    "padded_to_a_multiple": _image(
        f"""{_SIDES} rest = Mod(sides, 4) short = Sub(4, rest) more = Mod(short, 4)
        pads = Concat<axis = 0>([0, 0, 0, 0, 0, 0], more) y = Pad(x, pads)"""
    ),
    "centre_crop": _image(
        f"""{_SIDES} spare = Sub(sides, 3) first = Div(spare, 2) last = Add(first, 3)
        y = Slice(x, first, last, [2, 3])"""
    ),
    "strided_same_conv": _image(
        """k = Constant<value = float[1, 2, 1, 3] {1, 2, 3, 4, 5, 6}>()
        y = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, k)"""
    ),
    "transposed_conv": _image(
        """k = Constant<value = float[2, 1, 3, 3] {1, 2, 3, 4, 5, 6, 7, 8, 9,
        0, 1, 2, 3, 4, 5, 6, 7, 8}>()
        y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 0]>(x, k)"""
    ),
    "instance_norm": _image("y = InstanceNormalization(x, [1.0, 2.0], [0.5, 0.0])"),
    "focus": _image(f"y = Slice(x, [1, -1], [{END}, -{END}], [2, 3], [2, -2])"),
    "flattened": _image(
        f"{_SIDES} count = ReduceProd(sides) to = Concat<axis = 0>([-1], count) y = Reshape(x, to)"
    ),
    "scaled_by_length": _text(f"{_LENGTH} f = Cast<to = 1>(s) root = Sqrt(f) y = Div(x, root)"),
    "shape_as_output": _text("shape = Shape(x) y = Mul(shape, [2, 3, 4])"),
    "clamped_slices": _text(
        "a = Slice(x, [-3], [9], [1]) b = Slice(x, [2], [-1], [1]) y = Concat<axis = 1>(a, b)"
    ),
    "last_token": _text(
        f"""{_LENGTH} i = Sub(s, 1) a = Gather<axis = 1>(x, i) b = Gather<axis = 1>(x, -1)
        y = Add(a, b)"""
    ),
    "halves": _text(
        "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 1>(b, a)", s=(2, 12)
    ),
    "position_table": _text(
        f"""{_LENGTH} all = Range(0.0, 12.0, 1.0) table = Reshape(all, [1, 12, 1])
        rows = Slice(table, [0], wide, [1]) y = Add(x, rows)"""
    ),
    "constant_of_open_shape": _text(
        f"""{_LENGTH} to = Concat<axis = 0>(wide, [-1, 1]) all = Range(0.0, 6.0, 1.0)
        table = Reshape(all, to) sums = ReduceSum<keepdims = 0>(table, [1]) y = Add(x, sums)""",
        s=(1, 3),
    ),
    "range_backwards": _text(f"{_LENGTH} r = Range(s, -2, -3) y = Cast<to = 1>(r)"),
    "expanded_as_pytorch_does": _text(
        f"""{_LENGTH} to = Concat<axis = 0>([-1], wide, [-1, -1]) keeps = Equal(to, -1)
        full = Where(keeps, 1, to) u = Unsqueeze(x, [1]) y = Expand(u, full)"""
    ),
    "causal_mask": _text(
        f"""{_LENGTH} square = Concat<axis = 0>(wide, wide)
        low = ConstantOfShape<value = float[1] {{-1e9}}>(square) mask = Trilu(low, 1)
        t = Transpose<perm = [0, 2, 1]>(x) scores = MatMul(x, t)
        z = Add(scores, mask) y = Softmax(z)"""
    ),
    "position_ids_from_a_mask": _text(
        "sums = CumSum(mask, 1) f = Cast<to = 1>(sums) u = Unsqueeze(f, [2]) y = Add(x, u)",
        ", int64[n, s] mask",
    ),
    "assigned_slice": (
        """(float[s, t] x, float[s, 2] z) => (y) {
        shape = Shape(z) s = Gather(shape, 0) rows = Range(0, s, 1) column = Reshape(rows, [-1, 1])
        i = Expand(column, shape) j = Expand([1, 2], shape)
        u = Unsqueeze(i, [2]) v = Unsqueeze(j, [2])
        at = Concat<axis = 2>(u, v) y = ScatterND(x, at, z) }""",
        {"s": (1, 5), "t": (3, 8)},
    ),
    "assigned_corner": (
        """(float[s, t, 1] x) => (y) {
        shape = Shape(x) s = Gather(shape, 0) rows = Range(0, s, 1) end = Slice(rows, [-2], [99])
        column = Reshape(end, [-1, 1, 1, 1]) i = Expand(column, [2, 3, 1, 1])
        three = Reshape([1, 2, 3], [3, 1, 1]) j = Expand(three, [2, 3, 1, 1])
        k = Expand(0, [2, 3, 1, 1])
        at = Concat<axis = 3>(i, j, k) z = Expand(7.0, [2, 3, 1]) y = ScatterND(x, at, z) }""",
        {"s": (2, 5), "t": (4, 8)},
    ),
    "edge_padded_up_to_a_length": _text(
        f"""{_LENGTH} more = Sub(150, wide) pads = Concat<axis = 0>([0, 0, 0, 0], more, [0])
        y = Pad<mode = "edge">(x, pads)"""
    ),
    "edge_padded_or_cut_to_a_length": _text(
        f"""{_LENGTH} more = Sub(6, wide) pads = Concat<axis = 0>([0, 0, 0, 0], more, [0])
        y = Pad<mode = "edge">(x, pads)"""
    ),
    "cut_in_front_when_short": _text(
        f"""{_LENGTH} more = Sub(wide, 7) pads = Concat<axis = 0>([0], more, [0, 0, 1, 0])
        y = Pad<mode = "reflect">(x, pads)""",
        s=(5, 12),
    ),
    "rolled": _image(
        """h = Shape<start = 2, end = 3>(x) cut = Mod([-5], h) head = Slice(x, [0], cut, [2])
        tail = Slice(x, cut, h, [2]) y = Concat<axis = 2>(tail, head)"""
    ),
    "empty_past": _text(
        "all = Concat<axis = 1>(past, x) y = ReduceMean(all, [1])",
        ", float[n, p, 4] past",
        p=(0, 5),
    ),
    "empty_mean": _text("y = ReduceMean(x, [1])", s=(0, 5)),
    "empty_slice_backwards": _text(f"y = Slice(x, [-{END}], [-{END}], [1], [-1])", s=(0, 5)),
    "tiled": _text(
        "shape = Shape(z) times = Concat<axis = 0>([1], shape, [1]) y = Tile(x, times)",
        ", float[k] z",
        k=(1, 3),
    ),
    "argmax": _text("y = ArgMax<axis = 1, select_last_index = 1>(x)"),
    "branch_on_a_mode": _text(
        """is_first = Equal(mode, 1) y = If<
        then_branch = a () => (float[?, ?, ?] p) { p = Gather<axis = 1>(x, [0]) },
        else_branch = b () => (float[?, ?, ?] q) { q = Concat<axis = 1>(x, x) }>(is_first)""",
        ", int64 mode",
    ),
    "branch_on_a_length": _text(
        f"""{_LENGTH} is_long = Greater(s, 4) y = If<
        then_branch = a () => (float[?, ?, ?] p) {{ p = Gather<axis = 1>(x, [4]) }},
        else_branch = b () => (float[?, ?, ?] q) {{ q = Concat<axis = 1>(x, x) }}>(is_long)"""
    ),
}
"""Those that need no host."""

ON_THE_HOST = {
    "squeezed_without_axes": _text("z = Squeeze(x) y = Relu(z)"),
    "squeezed_by_an_empty_list": _text(
        "none = Slice([1], [0], [0]) z = Squeeze(x, none) y = Relu(z)"
    ),
    "inexact_scale": _image("z = Resize(x, , [1.0, 1.0, 0.7, 1.3]) y = Relu(z)"),
    "host_node_between_kernels": _text(
        "a = Exp(x) b = Mod<fmod = 1>(a, 2.0) y = Softmax<axis = 1>(b)"
    ),
    "detections": _text("keep = Greater(x, 1.5) at = NonZero(keep) y = Add(at, 1)"),
    "predicted_length": _text(
        """a = Abs(x) total = ReduceMax<keepdims = 0>(a) end = Mul(total, 9.0)
        r = Range(0.0, end, 1.0) u = Unsqueeze(r, [0, 1])
        k = Constant<value = float[1, 1, 3] {1, 2, 3}>() y = Conv<pads = [1, 1]>(u, k)"""
    ),
}


def feature_pyramid(layers=3):
    """Halve an image several times, and join each level with the next one doubled, as YOLO does."""
    b = ModelBuilder()
    levels = [
        b.node(
            "Relu",
            b.conv(
                b.input("x", ["batch", 3, "height", "width"]), 3, 8, strides=[1 + (layers > 1)] * 2
            ),
        )
    ]
    for _ in range(max(layers - 1, 1)):
        levels.append(b.node("Relu", b.conv(levels[-1], 8, 8, strides=[2, 2])))
    x = levels.pop()
    while levels:
        doubled = b.node("Resize", x, "", b.constant([1, 1, 2, 2], "float32"))
        x = b.node("Relu", b.conv(b.node("Concat", doubled, levels.pop(), axis=1), 16, 8, kernel=1))
    return b.model(x)
