"""Draws shapes, element types and numbers: mostly ordinary ones, and now and then the extremes."""

import numpy as np

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8")
BYTES = ("uint8", "int8")
DTYPES = (*FLOATS, *INTEGERS, "bool")

_DTYPE_WEIGHTS = {"float32": 24, "int64": 4, "int32": 3, "float16": 2, "bool": 2}
_SIZES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 8, 17)
_LARGEST_SIZE = 600
_SCALES = (1e-9, 1e-6, 1e-3, 30, 1e3, 1e6)
_SINGLE = np.finfo("float32")
_SPECIAL = (0, -0.0, 0.5, -1, 1e-12, 2049, 65504, -1e4, 1e30, _SINGLE.min, np.inf, -np.inf, np.nan)


def draw_dtype(random, dtypes):
    return random.choices(dtypes, [_DTYPE_WEIGHTS.get(each, 1) for each in dtypes])[0]


def draw_shape(random, rank):
    shape = [random.choice(_SIZES) for _ in range(rank)]
    while np.prod(shape) > _LARGEST_SIZE:
        shape[shape.index(max(shape))] = 2
    if rank and random.random() < 0.04:
        shape[random.randrange(rank)] = 0
    return tuple(shape)


def draw_array(random, shape, dtype):
    source, kind = np.random.default_rng(random.getrandbits(32)), random.random()
    if dtype == "bool":
        return np.asarray(source.random(shape) < random.choice([0, 0.5, 0.5, 0.5, 0.8, 1]))
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        reach = 6 if kind < 0.7 else 5000 if kind < 0.88 else limits.max
        low, high = max(limits.min, -reach - 1), min(limits.max, reach)
        array = np.asarray(source.integers(low, high, shape, dtype, endpoint=True))
        return _sprinkled(source, array, [limits.min, limits.max]) if kind > 0.95 else array
    array = np.asarray(source.normal(size=shape))
    if kind < 0.08:
        array = np.round(array * 4) / 2  # Ties.
    elif kind < 0.16:
        array = np.abs(array)
    elif kind < 0.24:
        array = array * random.choice(_SCALES)
    elif kind < 0.26:
        array = array + random.choice([-18, 100])
    elif kind < 0.31:
        array = _sprinkled(source, array, random.sample(_SPECIAL, 2))
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(dtype)


def _sprinkled(source, array, values):
    picks = source.choice(np.array(values, array.dtype), array.shape)
    return np.where(source.random(array.shape) < 0.3, picks, array)
