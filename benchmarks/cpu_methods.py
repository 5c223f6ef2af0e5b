"""Time the cpu target's default against its plain GEMM, on a kernel that suits each method."""

from collections.abc import Iterator
from dataclasses import replace

from harness import print_table

from aoe.kernels.cpu.space import CpuSpace, ways_of
from aoe.kernels.cpu.stages.dot_gemm import DotGemm
from aoe.kernels.cpu.stages.stage import Stage
from aoe.kernels.ir.primitives import Conv, MatMul, NarrowMatMul, Primitive, Slide
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.options.targets import find_target

METHODS = ("winograd", "pairs", "narrow")


def workload_of(head: Primitive, a: TensorType, b: TensorType, dtype: str) -> Workload:
    result = TensorType(head.result_shape([a.shape, b.shape]), dtype, a.format)
    return Workload((a, replace(b, place="weight")), (Step(head, (0, 1), dtype),), result)


def matmul(head: MatMul, rows: int, depth: int, columns: int) -> Workload:
    a, b = TensorType((rows, depth), "float32"), TensorType((depth, columns), "float32")
    return workload_of(head, a, b, "float32")


def convolution(
    channels: int,
    space: tuple[int, ...],
    taps: int,
    stride: int = 1,
    dtype: str = "float32",
    outputs: int | None = None,
) -> Workload:
    outputs = outputs or channels
    head = Conv((Slide(taps, stride, 1, taps // 2, taps // 2),) * len(space), outputs)
    image = TensorType((1, channels, *space), dtype, "NHWC")
    weights = TensorType((outputs, channels, *[taps] * len(space)), dtype)
    return workload_of(head, image, weights, "int32" if dtype == "int8" else dtype)


KERNELS = {
    "128x768 by 768x3072": matmul(MatMul(), 128, 768, 3072),
    "1x576 by 576x1536, weights that fit bfloat16": matmul(NarrowMatMul(), 1, 576, 1536),
    "3x3, 128 channels, 28x28": convolution(128, (28, 28), 3),
    "3x3, 512 channels, 7x7": convolution(512, (7, 7), 3),
    "3x3 with stride 2, 64 channels, 56x56": convolution(64, (56, 56), 3, 2),
    "5x5, 32 channels, 56x56": convolution(32, (56, 56), 5),
    "5 taps, 256 channels, 512 long": convolution(256, (512,), 5),
    "9x9, 32 channels to 3, 128x128": convolution(32, (128, 128), 9, outputs=3),
    "3x3 in int8, 128 channels, 28x28": convolution(128, (28, 28), 3, dtype="int8"),
}


def methods_of(stage: Stage) -> list[str]:
    knobs = (*METHODS, "streams") if isinstance(stage, DotGemm) else METHODS
    return [f"{knob} {n}" for knob in knobs if (n := stage.knobs[knob])]


def main() -> None:
    target = find_target("cpu").with_cores(1)
    machine = target.machine

    def rows() -> Iterator[list[str]]:
        for name, workload in KERNELS.items():
            [(link, stages)] = ways_of(workload, machine)
            plain = [stage for stage in stages if not methods_of(stage)]
            spaces = CpuSpace(workload, machine, [(link, plain)]), target.space(workload)
            schedules = [space.default() for space in spaces]
            timings = target.runner.measure(workload, schedules, interleaved=True)
            before, after = (timing.us for timing in timings)
            [(stage, _)] = spaces[1].stages(schedules[1])
            used = ", ".join(methods_of(stage))
            yield [name, used, f"{before:.0f}", f"{after:.0f}", f"{before / after:.2f}"]

    print(f"{machine.processor}, {machine.instructions.name}, one thread, measured\n")
    print_table(["kernel", "the default's knobs", "plain, us", "default", "speed"], rows())


if __name__ == "__main__":
    main()
