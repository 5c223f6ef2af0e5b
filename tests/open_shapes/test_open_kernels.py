"""An open kernel computes what numpy does at any sizes, and touches only its own memory."""

from dataclasses import replace

import numpy as np
import pytest
from cpu_workloads import Cases, Draft
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from open_workloads import KINDS, SYMBOLS, executable_of, plan_of, results_at

from aoe.kernels.cpu.buckets import buckets_of
from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
from aoe.kernels.cpu.machine import Machine, can_run
from aoe.kernels.cpu.open_space import space_of
from aoe.kernels.cpu.toolchain import find_toolchain
from aoe.kernels.ir.points import points_of
from aoe.kernels.ir.primitives import Slide
from aoe.kernels.ir.sizes import UNBOUNDED, Symbol
from aoe.kernels.packager import Wish
from aoe.options.targets import find_target

pytestmark = pytest.mark.usefixtures("compile_cache")

OWN = [name for name, each in INSTRUCTION_SETS.items() if can_run(each)]
SANITIZER = ["-fsanitize=address", "--param=asan-instrumentation-with-call-threshold=0"]
LARGEST = {"batch": 3, "height": 21, "width": 45, "queries": 70, "keys": 150}
_UNSHRUNK = Phase.explicit, Phase.generate
LEAST = {symbol.name: symbol.low for symbol in SYMBOLS}


def check(name, seed, folder, examples):
    instructions = INSTRUCTION_SETS[name]
    machine = Machine("test", instructions, 32 << 10, 512 << 10, 8 << 20, threads=3)
    toolchain = find_toolchain(instructions, find_target("cpu").build_env)
    toolchain = replace(toolchain, command=(*toolchain.command, *SANITIZER))
    opened = plan_of(KINDS, f"{name} {seed}", machine)
    executable = executable_of(opened, machine, toolchain, folder)

    @settings(
        max_examples=examples, deadline=None, derandomize=True, database=None, phases=_UNSHRUNK
    )
    @given(st.fixed_dictionaries({n: st.integers(LEAST[n], top) for n, top in LARGEST.items()}))
    @example(dict.fromkeys(LEAST, 1))
    @example(LEAST | {"batch": 2, "queries": 5})
    @example(LARGEST)
    @example(dict.fromkeys(LEAST, 1) | {"keys": 135})
    def matches_numpy(sizes):
        for kernel, arrays, result in results_at(sizes, opened, executable):
            if result.size:
                expected = kernel.workload.evaluate(arrays)
                share = (2e-3 if "winograd" in kernel.name else 2e-5) * (expected.dtype.kind == "f")
                tolerance = share * max(np.abs(expected).max(), 1)
                np.testing.assert_allclose(result, expected, 0, tolerance, err_msg=str(kernel))

    matches_numpy()


def test_every_method_at_drawn_sizes_under_address_sanitizer(tmp_path):
    check(OWN[-1], 0, tmp_path, examples=12)


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("name", OWN)
def test_every_method_on_every_instruction_set(name, seed, tmp_path):
    check(name, seed, tmp_path, examples=30)


@pytest.mark.parametrize(("channels", "side", "shrinks"), [(512, 16, True), (64, 32, False)])
def test_only_heavy_weights_get_the_patches_of_smaller_images(channels, side, shrinks):
    machine = Machine("AMD EPYC 26/2", INSTRUCTION_SETS["avx512"], 48 << 10, 1 << 20, 32 << 20, 1)
    space = [Symbol(name, 1, UNBOUNDED, side).size for name in ("height", "width")]
    image = (draft := Draft()).input((1, channels, *space), "NHWC")
    Cases(0).conv_step(draft, image, channels, [Slide(3, 1, 1, 1, 1)] * 2)
    workload = draft.workload("NHWC")
    at_the_top = space_of(workload, machine)

    buckets = buckets_of(at_the_top, list(map(Wish, points_of(workload))))

    [patch] = {bucket.schedule["winograd"] for bucket in buckets}
    assert 0 < patch <= at_the_top.default()["winograd"]
    assert (patch < at_the_top.default()["winograd"]) == shrinks
