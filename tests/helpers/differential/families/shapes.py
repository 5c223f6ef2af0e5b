"""Constants, and the operators that give elements another shape or order."""

import numpy as np
from onnx import numpy_helper

from differential.arrays import DTYPES, draw_array, draw_dtype, draw_shape
from differential.families.table import generates
from differential.oracle import element_type

RANKED = (1, 2, 2, 3, 3, 4, 4, 5)


@generates("Constant")
def constant(g, op):
    array = draw_array(
        g.random, draw_shape(g.random, g.integer(0, 3)), draw_dtype(g.random, DTYPES)
    )
    forms = [{"value": numpy_helper.from_array(array)}] * 4
    forms += [{"value_int": 3}, {"value_ints": [2, -1]}, {"value_float": 0.1}]
    g.add(op, **g.choice(*forms, {"value_floats": [1.5, -2.0]}))


@generates("ConstantOfShape")
def constant_of_shape(g, op):
    x = g.tensor(DTYPES)
    shape = g.add("Shape", x) if g.chance() else g.given(np.array(x.shape, "int64"))
    g.add(op, shape, value=g.maybe(numpy_helper.from_array(draw_array(g.random, [1], x.dtype))))


@generates("Range")
def number_range(g, op):
    dtype = g.choice("int64", "int32", "int16", "float32", "float64")
    numbers = g.integer(-3, 3), g.integer(-6, 9), g.choice(1, 2, -1, -3, 1.5, 1.25)
    g.add(op, *(g.given(np.array(each, dtype), 0.9) for each in numbers))


@generates("Shape Size")
def shape_of(g, op):
    g.add(op, g.operand(op), start=g.maybe(0, 1, -1, -9), end=g.maybe(1, 2, -1, 9))


@generates("EyeLike")
def eye_like(g, op):
    dtype = element_type(np.dtype(draw_dtype(g.random, DTYPES)))
    g.add(op, g.operand(op, [2]), k=g.maybe(1, -1, 7), dtype=g.maybe(dtype))


@generates("BlackmanWindow HammingWindow HannWindow")
def window(g, op):
    g.add(op, g.given(np.array(g.integer(2, 9))), periodic=g.maybe(0, 1))


@generates("Reshape")
def reshape(g, op):
    x = g.operand(op)
    shape = g.factors(x.size, g.integer(1, 4)) if x.size != 1 else [1] * g.integer(0, 3)
    if shape and g.chance(0.4):
        shape[g.axis(len(shape))] = -1
    if x.rank and shape[:1] == [x.shape[0]] and g.chance():
        shape[0] = 0
    g.add(op, x, shape=np.array(shape, "int64"), allowzero=g.maybe(0, int(0 in x.shape)))


@generates("Flatten")
def flatten(g, op):
    x = g.operand(op, RANKED)
    g.add(op, x, axis=g.maybe(g.axis(x.rank), x.rank))


@generates("Squeeze")
def squeeze(g, op):
    x = g.operand(op)
    ones = [g.signed(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1]
    g.add(op, x, axes=g.maybe(ones[g.integer(0, len(ones) - 1) :]))


@generates("Unsqueeze")
def unsqueeze(g, op):
    x, added = g.operand(op), g.integer(1, 2)
    rank = x.rank + added
    g.add(op, x, axes=[g.signed(axis, rank) for axis in g.random.sample(range(rank), added)])


@generates("Transpose")
def transpose(g, op):
    x = g.operand(op)
    g.add(op, x, perm=g.random.sample(range(x.rank), x.rank) if g.chance(0.85) else None)


@generates("Expand")
def expand(g, op):
    x = g.operand(op)
    shape = [g.choice(1, 2, 3, 3, 0) if n == 1 else g.choice(1, n) for n in x.shape]
    shape = [*g.choice((), (1,), (2,)), *shape] if g.chance(0.8) else shape[1:]
    g.add(op, x, shape=np.array(shape, "int64"))


@generates("Tile")
def tile(g, op):
    x = g.operand(op)
    g.add(op, x, repeats=[g.choice(1, 1, 2, 3) if g.chance(0.97) else 0 for _ in x.shape])


@generates("Concat")
def concat(g, op):
    x = g.operand(op, RANKED)
    axis, parts = g.axis(x.rank), [x]
    for _ in range(g.choice(0, 1, 1, 1, 2, 3)):
        shape = list(x.shape)
        shape[axis] = g.choice(shape[axis], shape[axis], 0, 1, 2, 16)
        parts.insert(g.integer(0, len(parts)), g.shaped(shape, x.dtype))
    g.add(op, *parts, axis=axis)


@generates("DepthToSpace SpaceToDepth")
def blocks(g, op):
    x, size = g.operand(op, [4]), g.choice(1, 2, 2, 3)
    repeats = (1, size * size, 1, 1) if op == "DepthToSpace" else (1, 1, size, size)
    if any(n % r for n, r in zip(x.shape, repeats, strict=True)):
        x = g.shaped([min(n, 3) * r for n, r in zip(x.shape, repeats, strict=True)], x.dtype)
    g.add(op, x, blocksize=size, mode=g.maybe("DCR", "CRD"))


@generates("CenterCropPad")
def centre_crop(g, op):
    x = g.operand(op, RANKED)
    axes = g.axes(x.rank)
    g.add(op, x, shape=[g.integer(1, 6) for _ in axes], axes=axes)


@generates("Resize Upsample")
def resize(g, op):
    x = g.tensor(("float32", "float16", "uint8", "int32"), (2, 3, 4, 4, 4, 5))
    fixed = 0 if x.rank == 2 else 1 if x.rank == 3 else 2
    options = (1, 2, 2, 3, 1.5, 1.7) if op == "Upsample" else (1, 2, 2, 3, 1.5, 0.5, 0.7)
    scales = np.array([1] * fixed + [g.choice(*options) for _ in x.shape[fixed:]], "float32")
    mode = g.choice("nearest", "linear") if "float" in x.dtype else "nearest"
    if g.opset < 11:
        g.add(op, x, scales=scales.tolist() if g.opset < 9 else scales, mode=mode)
        return
    size = {"scales": scales}
    if g.chance():
        size = {"sizes": [*x.shape[:fixed], *(g.integer(1, 7) for _ in x.shape[fixed:])]}
    axes = list(range(fixed, x.rank)) if g.opset >= 18 and g.chance(0.3) else None
    if axes:
        size = {name: numbers[fixed:] for name, numbers in size.items()}
    if g.opset < 13:
        size = dict.fromkeys(("roi", "scales"), np.zeros(0, "float32")) | size
    coordinates = "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"
    g.add(
        op,
        x,
        **size,
        axes=axes,
        mode="cubic" if g.chance(0.08) else mode,
        coordinate_transformation_mode=g.maybe(*coordinates, "half_pixel_symmetric"),
        nearest_mode=g.maybe("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )
