"""Seeded random workloads for a processor, each with a random legal schedule."""

import random
from dataclasses import replace
from math import prod

import numpy as np
from workloads import in_bytes

from aoe.kernels.cpu.candidates import STAGE_KNOBS, stages_of
from aoe.kernels.cpu.fusion import links_of
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.primitives import (
    Bfloat16Conv,
    Bfloat16MatMul,
    BlockMatMul,
    Concat,
    Conv,
    Gather,
    Map,
    MatMul,
    NarrowMatMul,
    Pad,
    Reduce,
    Slice,
    Slide,
    Transpose,
    Window,
)
from aoe.kernels.ir.workload import Step, TensorType, Workload

SIZES = [1, 2, 3, 7, 16, 17, 31, 32, 53, 80]
FEW = [1, 1, 2, 3]


class Draft:
    """A workload under construction.

    Values are ("input", n) or ("step", n) until it is finished.
    """

    def __init__(self, dtype="float32"):
        self.dtype, self.inputs, self.steps, self.shapes = dtype, [], [], {}

    def input(self, shape, format="ND", place="dram", dtype=None):
        format = format if len(shape) > 2 else "ND"
        self.inputs.append(TensorType(tuple(shape), dtype or self.dtype, format, place))
        self.shapes[value := ("input", len(self.inputs) - 1)] = tuple(shape)
        return value

    def step(self, primitive, *arguments):
        self.steps.append((Map(primitive) if isinstance(primitive, str) else primitive, arguments))
        shape = self.steps[-1][0].result_shape([self.shapes[each] for each in arguments])
        self.shapes[value := ("step", len(self.steps) - 1)] = shape
        return value

    def workload(self, format="ND"):
        dtype = "float32" if self.dtype == "float16" else self.dtype
        steps = tuple(
            Step(
                primitive,
                tuple(n + len(self.inputs) * (kind == "step") for kind, n in values),
                dtype,
            )
            for primitive, values in self.steps
        )
        shape = self.shapes["step", len(steps) - 1]
        result = TensorType(shape, self.dtype, format if len(shape) > 2 else "ND")
        return Workload(tuple(self.inputs), steps, result)


class Cases(random.Random):
    """A seeded generator, with a method for each kind of workload."""

    def format(self):
        return self.choice(["NHWC", "NHWC", "ND"])

    def draft(self):
        return Draft(self.choice(["float32"] * 6 + ["float16", "float64"]))

    def slide(self, extent):
        size, stride, dilation = (
            self.choice([1, 2, 3, 3, 5]),
            self.choice(FEW),
            self.choice([1, 1, 2]),
        )
        before = self.randint(0, 2)
        short = (size - 1) * dilation + 1 - extent - before
        return Slide(size, stride, dilation, before, max(short, self.randint(0, 2)))

    def epilogue(self, draft, x, format="ND"):
        for _ in range(self.randint(0, 3)):
            if self.random() < 0.5:
                shape = [self.choice([1, size, size]) for size in draft.shapes[x]]
                side = draft.input(shape, self.choice([format, "ND"]))
                x = draft.step(self.choice(["add", "mul", "max"]), x, side)
            elif self.random() < 0.3:
                x = draft.step("sub", x, draft.input((), place="register"))
            else:
                x = draft.step(self.choice(["relu", "sigmoid", "tanh", "erf"]), x)
        return x

    def conv_step(self, draft, x, outputs, slides, groups=1, place="weight"):
        shape = (outputs, draft.shapes[x][1] // groups, *(slide.size for slide in slides))
        return draft.step(
            Conv(tuple(slides), outputs // groups), x, draft.input(shape, place=place)
        )

    def space(self, rank):
        extents = [1, 2, 5, 7, 13, 19] if rank < 3 else [1, 2, 5, 7]
        return [self.choice(extents) for _ in range(rank)]

    def convolution(self, draft=None):
        is_plain, draft = draft is not None, draft or self.draft()
        space, groups = self.space(self.randint(1, 3)), self.choice([1, 1, 1, 2, 5])
        x = draft.input((self.choice(FEW), groups * self.choice(SIZES[:7]), *space), self.format())
        place = self.choice(["weight", "weight", "dram"])
        slides = [self.slide(n) for n in space] if self.random() < 0.7 else [Slide()] * len(space)
        y = self.conv_step(draft, x, groups * self.choice(SIZES), slides, groups, place)
        return self.finished(draft, y, is_plain)

    def few_columns(self):
        draft, groups = Draft(self.choice(["float32"] * 4 + ["float16"])), self.choice([1, 1, 1, 2])
        space = [self.choice([6, 9, 14]) for _ in range(self.choice([1, 2, 2]))]
        channels = groups * self.choice([32, 32, 48, 37])
        x = draft.input((self.choice(FEW), channels, *space), self.choice(["NHWC"] * 5 + ["ND"]))
        outputs, slides = groups * self.choice([1, 2, 2, 3, 8]), [self.slide(n) for n in space]
        return self.finished(draft, self.conv_step(draft, x, outputs, slides, groups))

    def winograd(self):
        draft, space = Draft(), [self.randint(3, 20) for _ in range(2)]
        x = draft.input((self.choice(FEW), self.choice([8, 11, 16, 80, 131]), *space), "NHWC")
        slides = [Slide(3, 1, 1, self.randint(0, 2), self.randint(0, 2)) for _ in space]
        return self.finished(draft, self.conv_step(draft, x, self.choice(SIZES), slides))

    def paired_winograd(self):
        return self.other_winograd([192, 197])

    def other_winograd(self, channels=(8, 11, 48)):
        """Return a convolution along one axis or two, with other taps, a stride or a dilation."""
        draft, slides = Draft(), []
        for _ in range(self.randint(1, 2)):
            shapes = [(3, 2, 1), (5, 1, 1), (5, 2, 1), (3, 1, 3), (7, 1, 2), (2, 1, 1), (4, 1, 1)]
            shapes += [(1, 1, 1), (1, 2, 1), (2, 2, 2)] if slides else []
            slides.append(Slide(*self.choice(shapes), self.randint(0, 3), self.randint(0, 3)))
        self.shuffle(slides)
        space = [slide.reach + self.randint(8, 14 * (3 - len(slides))) for slide in slides]
        x = draft.input((self.choice(FEW), self.choice(channels), *space), "NHWC")
        return self.finished(draft, self.conv_step(draft, x, self.choice(SIZES), slides))

    def depthwise(self, draft=None):
        is_plain, draft = draft is not None, draft or self.draft()
        space, channels = self.space(self.randint(1, 2)), self.choice(SIZES[1:])
        x = draft.input((self.choice(FEW), channels, *space), "NHWC")
        y = self.conv_step(draft, x, channels, [self.slide(n) for n in space], channels)
        return self.finished(draft, y, is_plain)

    def matmul(self, draft=None, rows=SIZES, place=None):
        is_plain, draft = draft is not None, draft or self.draft()
        m, k, n = self.choice(rows), self.choice([*SIZES, 211, 300]), self.choice([*SIZES, 200])
        batch = [] if place else [self.choice(FEW) for _ in range(self.randint(0, 2))]
        flags = self.random() < 0.3, self.random() < 0.5
        a, b = (
            (*(self.choice([1, size]) for size in batch), *(matrix[::-1] if flag else matrix))
            for matrix, flag in zip([(m, k), (k, n)], flags, strict=True)
        )
        operands = draft.input(a), draft.input(b, place=place or self.choice(["weight", "dram"]))
        return self.finished(draft, draft.step(MatMul(*flags), *operands), is_plain)

    def few_rows(self):
        return self.matmul(rows=[1, 1, 2, 3], place="weight")

    def pairs(self):
        """Return a product by one matrix of weights, deep enough for Winograd's inner product."""
        draft, depth = Draft(), self.choice([24, 29, 32, 53, 80, 211, 304])
        if self.random() < 0.5:
            a = draft.input((self.choice(SIZES[3:]), depth))
            b = draft.input((depth, self.choice([*SIZES, 200])), place="weight")
            product = self.choice([MatMul(), NarrowMatMul(), NarrowMatMul(fits="float16")])
            return self.finished(draft, draft.step(product, a, b))
        space = [self.randint(7, 13) for _ in range(2)]
        x = draft.input((self.choice(FEW), min(depth, 80), *space), "NHWC")
        slides = self.choice([[self.slide(n) for n in space], [Slide(1, 2)] * 2])
        return self.finished(draft, self.conv_step(draft, x, self.choice(SIZES), slides))

    def narrow(self):
        plain = self.matmul(Draft(), [1, 1, 2, 7, 17], "weight")
        flags = plain.head.primitive.transpose_a, plain.head.primitive.transpose_b
        marked = NarrowMatMul(*flags, self.choice(["bfloat16", "float16"]))
        return replace(plain, steps=(replace(plain.head, primitive=marked),))

    def matrix_of(self, draft, depth):
        return draft.input((self.choice(FEW), self.choice([1, 1, 2, 3, 7, 31]), depth))

    def block_weights(self):
        draft, bits = self.draft(), self.choice([2, 4, 4, 8])
        draft.dtype = draft.dtype.replace("64", "32")
        k, n = self.choice([*SIZES, 300]), self.choice([*SIZES, 200])
        block = self.choice([16, 32, 128])
        blocks = (ceil_div(n, 16), ceil_div(k, block))
        weights = [((*blocks, block * bits // 32, 16), "uint32"), ((*blocks, 16), "float32")]
        weights += [((*blocks, 16), self.choice(["uint8", "float32"]))] * self.randint(0, 1)
        a = self.matrix_of(draft, k)
        operands = [draft.input(shape, place="weight", dtype=dtype) for shape, dtype in weights]
        return self.finished(
            draft, draft.step(BlockMatMul(bits=bits, columns=n), a, *operands), True
        )

    def few_queries(self):
        """Return a matmul of few rows by a computed B, whose rows or columns are dense."""
        draft, heads, turns = Draft(), self.choice(FEW), self.random() < 0.5
        m, k, n = self.choice([1, 1, 3]), self.choice(SIZES), self.choice([*SIZES, 200])
        a, b = draft.input((heads, m, k)), draft.input((heads, n, k) if turns else (heads, k, n))
        return self.finished(draft, draft.step(MatMul(False, turns), a, b))

    def transposition(self):
        """Return a move that reads across the lines of its operands."""
        draft, shape = (
            Draft(),
            [self.choice(FEW), *self.sample([4, 7, 33, 70], 2), self.choice(FEW)],
        )
        source, result = self.sample(["NHWC", "ND"], 2)
        head = self.choice([Map("cast"), Transpose((0, 2, 3, 1)), Transpose((2, 0, 3, 1))])
        self.epilogue(draft, draft.step(head, draft.input(shape, source)), source)
        return draft.workload(result)

    def finished(self, draft, x, is_plain=False):
        format = self.format() if isinstance(draft.steps[0][0], Conv) else "ND"
        if not is_plain:
            self.epilogue(draft, x, format)
        return draft.workload(format)

    def of_bytes(self):
        few_rows = lambda draft: self.matmul(draft, [1, 2], "weight")  # noqa: E731
        plain = self.choice([self.convolution, self.depthwise, self.matmul, few_rows])(Draft())
        types = self.choice(["int8", "uint8"]), self.choice(["int8", "int8", "uint8"])
        return in_bytes(
            plain,
            self.choice([(), (), ("requantize", "relu", "residual")]),
            types,
            self.random() < 0.5,
        )

    def winograd_of_bytes(self):
        draft, shapes = Draft(), [(3, 1, 1), (3, 1, 1), (3, 2, 1), (2, 1, 2)]
        slides = [
            Slide(*self.choice(shapes), 1, self.randint(0, 2)) for _ in range(self.randint(1, 2))
        ]
        space = [self.randint(5, 14) for _ in slides]
        x = draft.input((self.choice(FEW), self.choice([8, 22, 64, 200]), *space), "NHWC")
        self.conv_step(draft, x, self.choice(SIZES), slides)
        types = self.choice(["int8", "uint8"]), self.choice(["int8", "int8", "uint8"])
        return in_bytes(draft.workload("NHWC"), (), types, self.random() < 0.5)

    def with_a_computed_padding(self):
        plain = self.choice([self.convolution, self.depthwise])(Draft())
        workload = in_bytes(plain, (), ("uint8", "int8"))
        return replace(workload, inputs=(*workload.inputs[:2], TensorType((1, 1), "uint8")))

    def of_bfloat16(self):
        plain = self.choice([self.convolution, self.matmul])(Draft())
        head = plain.head.primitive
        if isinstance(head, Conv):
            rounding = Bfloat16Conv(head.slides, head.group_outputs)
        else:
            rounding = Bfloat16MatMul(head.transpose_a, head.transpose_b)
        return replace(plain, steps=(replace(plain.head, primitive=rounding),))

    def inverted_residual(self):
        draft, space, wide = (
            Draft(),
            [self.randint(3, 17) for _ in range(2)],
            self.choice([8, 20, 48]),
        )
        has_first, has_last = self.choice([(True, True), (True, False), (False, True)])
        x = draft.input(
            (self.choice(FEW), self.choice([3, 7]) if has_first else wide, *space), "NHWC"
        )
        if has_first:
            slides = self.choice([[Slide()] * 2, [self.slide(n) for n in space]])
            x = self.epilogue(draft, self.conv_step(draft, x, wide, slides))
        slides = [self.slide(n) for n in draft.shapes[x][2:]]
        x = self.epilogue(draft, self.conv_step(draft, x, wide, slides, wide))
        if has_last:
            self.epilogue(
                draft, self.conv_step(draft, x, self.choice(SIZES), [Slide()] * 2), "NHWC"
            )
        return draft.workload("NHWC")

    def attention(self):
        draft, heads, keys = Draft(), [self.choice(FEW), self.choice(FEW)], self.choice(SIZES[1:])
        width = self.choice(SIZES)
        q, k = draft.input((*heads, self.choice(SIZES), width)), draft.input((*heads, keys, width))
        x = self.softmax(draft, self.epilogue(draft, draft.step(MatMul(False, True), q, k)), (3,))
        if self.random() < 0.8:
            draft.step(MatMul(), x, draft.input((*heads, keys, self.choice(SIZES))))
        return draft.workload()

    def softmax(self, draft, x, axes):
        powers = draft.step("exp", draft.step("sub", x, draft.step(Reduce("max", axes), x)))
        return draft.step("div", powers, draft.step(Reduce("sum", axes), powers))

    def shape(self):
        while (
            prod(shape := [self.choice([*SIZES, 150]) for _ in range(self.randint(1, 4))]) > 20_000
        ):
            pass
        return shape

    def reduction(self):
        draft, shape = self.draft(), self.shape()
        axes = tuple(sorted(self.sample(range(len(shape)), self.randint(1, len(shape)))))
        x = self.epilogue(draft, draft.input(shape, self.format()))
        if self.random() < 0.5:
            self.softmax(draft, x, axes)
        else:
            x = draft.step(Reduce(self.choice(["sum", "max", "min"]), axes), x)
        return draft.workload(self.format())

    def dense_rows(self):
        """Return a softmax or a norm of rows of floats, whose last vector is rarely whole."""
        draft, length = Draft(), self.choice([*range(4, 70), 20_001])
        x = draft.input((self.choice(FEW), length))
        if self.random() < 0.5:
            x = draft.step("sub", x, draft.step(Reduce(self.choice(["sum", "min"]), (1,)), x))
        self.softmax(draft, x, (1,))
        return draft.workload()

    def pool(self):
        draft, space = self.draft(), self.space(self.randint(1, 3))
        x = draft.input((self.choice(FEW), self.choice(SIZES), *space), self.format())
        slides = (
            Slide(),
            self.choice([Slide()] * 4 + [Slide(3, 1, 1, 1, 1)]),
            *map(self.slide, space),
        )
        draft.step(Window(self.choice(["sum", "max"]), slides), x)
        return draft.workload(self.format())

    def move(self):
        draft, shape = self.draft(), self.shape()
        axis, sources = self.randrange(len(shape)), [draft.input(shape, self.format())]
        match self.randrange(6):
            case 0:
                head = Transpose(tuple(self.sample(range(len(shape)), len(shape))))
            case 1:
                starts = [self.choice([0, size // 2, size - 1]) for size in shape]
                steps = [self.choice([1, 1, 2, -1, 0]) for _ in shape]
                spans = zip(shape, starts, steps, strict=True)
                head = Slice(
                    tuple(starts),
                    tuple(steps),
                    tuple(len(range(n)[a::s]) if s else 3 for n, a, s in spans),
                )
            case 2:
                head = Pad(
                    *(tuple(self.choice([0, 0, 1, 5]) for _ in shape) for _ in range(2)), 0.5
                )
            case 3:
                for size in self.sample(SIZES[:6], 2):
                    sources.append(
                        draft.input([*shape[:axis], size, *shape[axis + 1 :]], self.format())
                    )
                head = Concat(axis)
            case 4:
                sources.append(draft.input([self.choice(SIZES[:6])], dtype="int64"))
                head = Gather(axis)
            case _:
                head = Map("cast")
        self.epilogue(draft, draft.step(head, *sources), format := self.format())
        return draft.workload(format)

    def stage_among(self, stages, method):
        return self.choice([s for s in stages if all(map(s.knobs.get, method.split()))] or stages)

    def schedule(self, workload, machine, method=""):
        """Return a random legal schedule. `method` names the knobs that should not be 0."""
        links, schedule = links_of(workload), {}
        for number, link in enumerate(links):
            stages = stages_of(link.workload, machine)
            stage = self.stage_among(stages, method)
            knobs = stage.knobs | {
                name: self.choice(values) for name, values in stage.block_options().items()
            }
            knobs |= {
                "row_parts": self.choice([1, 2, 5]),
                "column_parts": self.choice([1, 1, 2, 3]),
            }
            prefix = f"s{number}_" if len(links) > 1 else ""
            schedule |= {prefix + name: knobs[name] for name in STAGE_KNOBS}
        return schedule | (
            {"strip": self.randint(0, min(links[-1].lines, 5))} if len(links) > 1 else {}
        )


FLOAT_KINDS = [
    *("convolution", "winograd", "depthwise", "matmul", "few_rows"),
    *("inverted_residual", "attention", "reduction", "pool", "move"),
    *(
        "few_queries",
        "transposition",
        "dense_rows",
        "paired_winograd",
        "other_winograd",
        "pairs",
        "narrow",
        "block_weights",
        "few_columns",
    ),
]


def case_of(kind, seed, machine):
    cases = Cases(f"{kind} {seed}")
    workload = getattr(cases, kind)()
    return workload, cases.schedule(workload, machine, method_for(kind))


def method_for(kind):
    """Return the knobs that a kind of workload is meant to exercise."""
    if kind == "paired_winograd":
        return "winograd pairs"
    return "winograd" if "winograd" in kind else "streams" if "few" in kind else kind


def operands_for(workload):
    random = np.random.default_rng(0)

    def values(operand):
        if operand.dtype.startswith("float"):
            return random.uniform(-1, 1, operand.shape)
        if operand.dtype != "int64":
            limits = np.iinfo(operand.dtype)
            return random.integers(limits.min, limits.max, operand.shape, endpoint=True)
        extent = workload.inputs[0].shape[workload.head.primitive.axis]
        return random.integers(-extent, extent, operand.shape)

    operands = [np.asarray(values(x)).astype(x.dtype) for x in workload.inputs]
    if isinstance(head := workload.head.primitive, NarrowMatMul):
        operands[1] = operands[1].astype(head.fits).astype("float32")
    return operands
