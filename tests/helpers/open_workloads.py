"""Seeded random workloads whose shapes are open, all in one program that may be sanitised."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
from cpu_workloads import FEW, SIZES, Cases, Draft, method_for, operands_for
from workloads import in_bytes

from aoe.kernels.cpu.candidates import STAGE_KNOBS
from aoe.kernels.cpu.open_program import OpenProgram
from aoe.kernels.cpu.open_space import space_of
from aoe.kernels.cpu.space import ways_of
from aoe.kernels.ir.graph import Origin
from aoe.kernels.ir.plan import Kernel, Plan, PlanTensor
from aoe.kernels.ir.points import points_of
from aoe.kernels.ir.primitives import (
    Concat,
    Gather,
    Iota,
    Map,
    MatMul,
    Pad,
    Slice,
    Slide,
    Transpose,
    Window,
)
from aoe.kernels.ir.sizes import UNBOUNDED, Symbol
from aoe.kernels.ir.sizing import at_sizes
from aoe.kernels.packager import Bucket, OpenPlan

SYMBOLS = (
    Symbol("batch", 0, UNBOUNDED, 1),
    Symbol("height", 1, 64, 64),
    Symbol("width", 1, UNBOUNDED, 32),
    Symbol("queries", 0, 256, 256),
    Symbol("keys", 0, UNBOUNDED, 48),
)
BATCH, HEIGHT, WIDTH, QUERIES, KEYS = (symbol.size for symbol in SYMBOLS)
KINDS = [
    *("convolution", "winograd", "depthwise", "inverted_residual", "projection", "matmul"),
    *("few_queries", "attention", "of_bytes", "reduction", "pool", "transposition"),
    *("slice", "pad", "concat", "gather", "iota"),
    *("other_winograd", "winograd_of_bytes", "pairs", "block_weights", "few_columns"),
    "weights_by_head",
]

_DRIVER = """
#include <stdio.h>

static void *given(long bytes) {
  void *memory = malloc(bytes);
  if (fread(memory, 1, bytes, stdin) != bytes) abort();
  return memory;
}

// Each tensor has just its own bytes, so that a sanitiser sees any step beyond them.
int main() {
  for (int64_t symbols[SYMBOL_COUNT]; fread(symbols, sizeof symbols, 1, stdin);) {
    void *tensors[TENSOR_COUNT + 1];
    int64_t *bytes = given(TENSOR_COUNT * sizeof *bytes), values[VALUES];
    for (long i = 0; i < TENSOR_COUNT; i++) tensors[i] = given(bytes[i]);
    aoe_lay_out(symbols, values, NULL, tensors);
    Engine *engine = aoe_start(&aoe_program, tensors, 3, NULL, NULL);
    if (aoe_execute(engine, tensors, 0, sizeof kernels / sizeof *kernels, NULL)) abort();
    aoe_stop(engine);
    for (long i = 0; i < TENSOR_COUNT; i++)
      fwrite(tensors[i], 1, bytes[i], stdout), free(tensors[i]);
    free(bytes);
  }
}
"""


class OpenCases(Cases):
    """Has a method for each kind of open workload."""

    def draft(self):
        return Draft()

    def space(self, rank):
        return self.choice([[3, HEIGHT, WIDTH], [3, HEIGHT, WIDTH], [WIDTH, 5, HEIGHT]])[-rank:]

    def slide(self, extent):
        size, dilation = self.choice([1, 2, 3, 3, 5]), self.choice([1, 1, 2])
        before = self.randint(0, 2)
        after = max((size - 1) * dilation - before, self.randint(0, 2))
        return Slide(size, self.choice(FEW), dilation, before, after)

    def image(self, draft, channels, rank=2, format="NHWC"):
        return draft.input((self.choice([1, BATCH, BATCH]), channels, *self.space(rank)), format)

    def windows(self, draft, x):
        return [self.slide(n) for n in draft.shapes[x][2:]]

    def convolution(self, draft=None):
        is_plain, draft, groups = draft is not None, draft or Draft(), self.choice([1, 1, 2])
        x = self.image(draft, groups * self.choice(SIZES[:7]), self.randint(1, 2), self.format())
        slides = self.windows(draft, x)
        slides = slides if self.random() < 0.7 else [Slide()] * len(slides)
        y = self.conv_step(draft, x, groups * self.choice(SIZES), slides, groups)
        return self.finished(draft, y, is_plain)

    def few_columns(self):
        x = self.image(draft := Draft(), self.choice([32, 32, 37]), self.randint(1, 2))
        y = self.conv_step(draft, x, self.choice([1, 2]), self.windows(draft, x))
        return self.finished(draft, y)

    def winograd(self):
        x = self.image(draft := Draft(), self.choice([8, 11, 16]))
        y = self.conv_step(draft, x, self.choice(SIZES), [Slide(3, 1, 1, 1, 1)] * 2)
        return self.finished(draft, y)

    def other_winograd(self, draft=None):
        is_plain, draft = draft is not None, draft or Draft()
        x = self.image(draft, self.choice([8, 22, 48]), self.randint(1, 2))
        shapes = [
            (3, 2, 1, 1, 1),
            (3, 1, 2, 2, 2),
            (3, 1, 1, 1, 1) if is_plain else (5, 1, 1, 2, 2),
        ]
        slides = [Slide(*self.choice(shapes)) for _ in draft.shapes[x][2:]]
        return self.finished(draft, self.conv_step(draft, x, self.choice(SIZES), slides), is_plain)

    def winograd_of_bytes(self):
        plain = self.other_winograd(Draft())
        return in_bytes(replace(plain, output=replace(plain.output, format="NHWC")), ())

    def pairs(self):
        draft, depth = Draft(), self.choice([31, 80, 300])
        a, b = (
            self.matrix_of(draft, depth),
            draft.input((1, depth, self.choice(SIZES)), place="weight"),
        )
        return self.finished(draft, draft.step(MatMul(), a, b))

    def matrix_of(self, draft, depth):
        return draft.input((BATCH, QUERIES, depth))

    def depthwise(self, draft=None):
        is_plain, draft, channels = draft is not None, draft or Draft(), self.choice(SIZES[1:8])
        x = self.image(draft, channels, self.randint(1, 2))
        y = self.conv_step(draft, x, channels, self.windows(draft, x), channels)
        return self.finished(draft, y, is_plain)

    def inverted_residual(self):
        x, wide = self.image(draft := Draft(), 7), self.choice([8, 20])
        x = self.epilogue(draft, self.conv_step(draft, x, wide, [Slide()] * 2))
        x = self.conv_step(draft, x, wide, self.windows(draft, x), wide)
        return self.finished(draft, self.conv_step(draft, x, self.choice(SIZES), [Slide()] * 2))

    def projection(self, draft=None):
        is_plain, draft, depth = draft is not None, draft or Draft(), self.choice([*SIZES, 300])
        a = draft.input((BATCH, QUERIES, depth))
        b = draft.input((1, depth, self.choice([*SIZES, 200])), place="weight")
        return self.finished(draft, draft.step(MatMul(), a, b), is_plain)

    def matmul(self, draft=None, flags=None):
        is_plain, draft = draft is not None, draft or Draft()
        k, n = self.sample([KEYS, WIDTH, self.choice(SIZES)], 2)
        flags = flags or (self.random() < 0.3, self.random() < 0.5)
        a, b = (
            draft.input((self.choice([1, BATCH]), *(matrix[::-1] if flag else matrix)))
            for matrix, flag in zip([(QUERIES, k), (k, n)], flags, strict=True)
        )
        return self.finished(draft, draft.step(MatMul(*flags), a, b), is_plain)

    def weights_by_head(self):
        """Return a matmul by a weight for each head, which an open batch shares."""
        draft, heads, depth = Draft(), self.choice([2, 3]), self.choice([7, 32, 37])
        a = draft.input((*self.sample([BATCH, 2], 2), heads, QUERIES, depth))
        outer = [2 if size == 2 and self.random() < 0.5 else 1 for size in draft.shapes[a][:2]]
        b = draft.input((*outer, heads, depth, self.choice([2, 2, 19])), place="weight")
        return self.finished(draft, draft.step(MatMul(), a, b))

    def few_queries(self):
        return self.matmul(flags=(False, self.random() < 0.5))

    def attention(self):
        draft, heads, width = Draft(), (BATCH, self.choice(FEW)), self.choice(SIZES)
        q, k = draft.input((*heads, QUERIES, width)), draft.input((*heads, KEYS + 1, width))
        scores = draft.step(MatMul(False, True), q, k)
        x = draft.step("add", scores, draft.input((BATCH, 1, 1, KEYS + 1)))
        x = self.softmax(draft, x, (3,))
        draft.step(MatMul(), x, draft.input((*heads, KEYS + 1, self.choice(SIZES))))
        return draft.workload()

    def of_bytes(self):
        kind = self.choice([self.convolution, self.depthwise, self.projection, self.matmul])
        return in_bytes(kind(Draft()), (), (self.choice(["int8", "uint8"]), "int8"))

    def shape(self):
        shape = [self.choice([HEIGHT, WIDTH, KEYS + 1]), self.choice(SIZES[:6]), WIDTH, 2]
        return self.sample(shape[: (rank := self.randint(1, 4))], rank)

    def pool(self):
        x = self.image(draft := Draft(), self.choice(SIZES[:7]), 2, self.format())
        draft.step(Window("sum", (Slide(), Slide(), *self.windows(draft, x))), x)
        return draft.workload(self.format())

    def transposition(self):
        source, result = self.sample(["NHWC", "ND"], 2)
        x = self.image(draft := Draft(), self.choice([4, 7, 33]), 2, source)
        head = self.choice([Map("cast"), Transpose((0, 2, 3, 1)), Transpose((2, 0, 3, 1))])
        self.epilogue(draft, draft.step(head, x), source)
        return draft.workload(result)

    def moved(self, head, *shapes):
        draft, format = Draft(), self.format()
        self.epilogue(draft, draft.step(head, *(draft.input(s, format) for s in shapes)), format)
        return draft.workload(format)

    def slice(self):
        head = Slice((KEYS, 0, WIDTH - 1), (1, 0, -1), (QUERIES, HEIGHT, WIDTH))
        return self.moved(head, (KEYS + QUERIES, 1, WIDTH))

    def pad(self):
        return self.moved(Pad((0, 2, BATCH), (0, -HEIGHT % 8, 1), 0.5), (3, HEIGHT, KEYS))

    def concat(self):
        axis, shape = self.randrange(3), [BATCH, 3, 17]
        parts = ([*shape[:axis], n, *shape[axis + 1 :]] for n in (KEYS, 1, QUERIES))
        return self.moved(Concat(axis), *parts)

    def gather(self):
        draft = Draft()
        draft.step(Gather(0), draft.input((HEIGHT, WIDTH)), draft.input([KEYS], dtype="int64"))
        return draft.workload()

    def iota(self):
        (draft := Draft("int64")).step(Iota(KEYS, QUERIES))
        return draft.workload()

    def buckets(self, workload, machine, method):
        """Return one random code, with random blocks and splits at each of the points."""
        ways, buckets = ways_of(workload, machine), []
        chosen = [self.stage_among(own, method) for _, own in ways]
        for point in points_of(workload):
            schedule, links = {}, [at_sizes(link, point) for link, _ in ways]
            for number, (link, stage) in enumerate(zip(links, chosen, strict=True)):
                options = stage.at(link.workload).block_options()
                options |= {"row_parts": [1, 2, 5], "column_parts": [1, 1, 2, 3]}
                knobs = stage.knobs | {name: self.choice(each) for name, each in options.items()}
                prefix = f"s{number}_" if len(links) > 1 else ""
                schedule |= {prefix + name: knobs[name] for name in STAGE_KNOBS}
            if len(links) > 1:
                schedule["strip"] = self.randint(0, min(links[-1].lines, 5))
            buckets.append(Bucket(point, schedule, is_tuned=False))
        return buckets


def plan_of(kinds, seed, machine):
    """Return a plan of one unconnected kernel of each kind."""
    tensors, steps, buckets = [], [], {}
    for number, kind in enumerate(kinds):
        cases = OpenCases(f"{kind} {number} {seed}")
        workload, first = getattr(cases, kind)(), len(tensors)
        tensors += [PlanTensor(type, "") for type in (*workload.inputs, workload.output)]
        *inputs, output = range(first, len(tensors))
        steps.append(Kernel(tuple(inputs), (output,), (Origin(kind, kind),), workload))
        method = method_for(kind)
        buckets[workload.key] = cases.buckets(workload, machine, method)
    plan = Plan(tuple(tensors), tuple(steps), {}, {}, {})
    return OpenPlan(plan, tuple(symbol.name for symbol in SYMBOLS), buckets, {})


def executable_of(opened, machine, toolchain, folder):
    program = OpenProgram(opened, lambda workload: space_of(workload, machine), machine.threads)
    counts = f"enum {{ SYMBOL_COUNT = {len(SYMBOLS)}, TENSOR_COUNT = {len(opened.plan.tensors)} }};"
    objects = toolchain.objects(code.source for code in program.codes)
    objects.append(toolchain.object(program.source() + counts + _DRIVER, for_any_processor=True))
    paths = [Path(folder, f"{number}.o") for number in range(len(objects))]
    for path, contents in zip(paths, objects, strict=True):
        path.write_bytes(contents)
    command = [*toolchain.command, *paths, "-lm", "-pthread", "-o", folder / "cases"]
    subprocess.run(command, check=True)
    return folder / "cases"


def results_at(sizes, opened, executable):
    """Run every kernel, and yield each one's fixed workload, its operands and its result."""
    kernels = [replace(k, workload=at_sizes(k.workload, sizes)) for k in opened.plan.kernels]
    operands, stored = [operands_for(kernel.workload) for kernel in kernels], []
    for kernel, arrays in zip(kernels, operands, strict=True):
        pairs = zip(kernel.workload.inputs, arrays, strict=True)
        stored += [type.layout.pack(array).tobytes() for type, array in pairs]
        stored.append(b"\xff" * kernel.workload.output.layout.nbytes)
    lengths = list(map(len, stored))
    header = np.array([*(sizes[name] for name in opened.symbols), *lengths], np.int64).tobytes()
    done = subprocess.run(
        executable, input=header + b"".join(stored), capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()[:3000]
    for kernel, arrays in zip(kernels, operands, strict=True):
        layout, start = kernel.workload.output.layout, sum(lengths[: kernel.outputs[0]])
        result = np.ndarray(layout.stored_shape, layout.dtype, done.stdout, start)
        yield kernel, arrays, layout.unpack(result)
