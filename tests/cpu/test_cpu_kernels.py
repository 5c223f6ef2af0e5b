"""Any legal schedule on a processor computes what numpy does, and touches only its own memory."""

import math
import os
import shutil
import sys
from dataclasses import replace

import bochs
import numpy as np
import pytest
from cpu_programs import emulator_for, results_of
from cpu_workloads import FLOAT_KINDS, case_of, operands_for

from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
from aoe.kernels.cpu.machine import Machine, can_run
from aoe.kernels.cpu.program import single_kernel
from aoe.kernels.cpu.space import CpuSpace
from aoe.kernels.cpu.toolchain import find_toolchain
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.elementwise import FUNCTIONS
from aoe.kernels.ir.primitives import Map, Reduce
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.options.targets import find_target

pytestmark = pytest.mark.usefixtures("compile_cache")

OWN = [name for name, each in INSTRUCTION_SETS.items() if can_run(each)]
EMULATED = [name for name in ("neon", "neon_dot", "neon_bf16") if name not in OWN]
OTHERS = [n for n, each in INSTRUCTION_SETS.items() if each.is_x86 and n not in OWN]
ON_X86 = pytest.mark.skipif("sse2" not in OWN, reason="needs x86_64")
# With a call for each access, rather than an inline check, unrolled tiles compile much faster.
SANITIZER = ["-fsanitize=address", "--param=asan-instrumentation-with-call-threshold=0"]


def machine_with(instructions):
    return Machine("test", instructions, 32 << 10, 512 << 10, 8 << 20, threads=3)


def kinds_for(instructions):
    kinds = [*FLOAT_KINDS, "winograd_of_bytes", "with_a_computed_padding", "of_bytes", "of_bytes"]
    return [*kinds, "of_bfloat16"] if instructions.bfloat16_products else kinds


def toolchain_for(instructions, *flags):
    found = find_toolchain(instructions, find_target("cpu").build_env)
    return replace(found, command=(*found.command, *flags))


def check(instructions, kinds, seeds, folder, flags=(), emulator=()):
    machine = machine_with(instructions)
    names = [
        (kind, f"{instructions.name} {n} {seed}") for seed in seeds for n, kind in enumerate(kinds)
    ]
    cases = [case_of(*name, machine) for name in names]
    operands = [operands_for(workload) for workload, _ in cases]
    results = results_of(
        cases, operands, machine, toolchain_for(instructions, *flags), folder, emulator
    )

    for name, (workload, schedule), arrays, result in zip(
        names, cases, operands, results, strict=True
    ):
        expected = workload.evaluate(arrays)
        if expected.dtype.kind == "f":
            share = 2e-3 if expected.dtype == "float16" or schedule.get("winograd") else 2e-5
            tolerance = share * max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1)
        else:
            tolerance = 2 if len(workload.steps) > 1 else 0
        np.testing.assert_allclose(
            result.astype(float),
            expected.astype(float),
            0,
            tolerance,
            err_msg=f"{name} {workload} {schedule}",
        )


@pytest.mark.parametrize("seed", range(3))
def test_legal_schedules_match_numpy(seed, tmp_path):
    best = INSTRUCTION_SETS[OWN[-1]]
    check(best, kinds_for(best), [seed], tmp_path)


@pytest.mark.parametrize("name", OWN)
def test_each_instruction_set_under_address_sanitizer(name, tmp_path):
    instructions = INSTRUCTION_SETS[name]
    kinds = kinds_for(instructions)
    kinds = kinds if name == OWN[-1] else ["winograd", *kinds[-2:]]
    check(instructions, kinds, [3], tmp_path, SANITIZER)


@pytest.mark.parametrize("name", EMULATED[-1:])
def test_aarch64_under_qemu(name, tmp_path, require_tool):
    instructions = INSTRUCTION_SETS[name]
    require_tool("a cross compiler", shutil.which("aarch64-linux-gnu-gcc"))
    check(
        instructions,
        kinds_for(instructions),
        [4],
        tmp_path,
        (),
        emulator_for(instructions, require_tool),
    )


@pytest.mark.acceptance
@pytest.mark.parametrize("seeds", [range(10, 15), range(15, 20)], ids=str)
@pytest.mark.parametrize("name", OWN + EMULATED)
def test_many_legal_schedules_on_every_instruction_set(name, seeds, tmp_path, require_tool):
    instructions = INSTRUCTION_SETS[name]
    emulator = emulator_for(instructions, require_tool)
    flags, seeds = ([], seeds[:2]) if emulator else (SANITIZER, seeds)
    check(instructions, kinds_for(instructions), seeds, tmp_path, flags, emulator)


@pytest.mark.acceptance
@ON_X86
@pytest.mark.parametrize("name", ["avx512", "avx512_vnni"])
def test_avx512_under_bochs(name, tmp_path, require_tool):
    if name in OWN and not os.environ.get("FORCE_BOCHS"):
        pytest.skip("this machine runs them itself; FORCE_BOCHS=1 emulates them all the same")
    instructions, kernel = INSTRUCTION_SETS[name], require_tool("Bochs", bochs.guest_kernel())
    emulator = [sys.executable, bochs.__file__, kernel]
    check(instructions, kinds_for(instructions), [5], tmp_path, (), emulator)


@pytest.mark.acceptance
@ON_X86
def test_the_widest_tiles_on_any_processor(tmp_path):
    """AVX-512's tiles are right with SSE2 too, as the compiler splits their vectors."""
    wide = replace(INSTRUCTION_SETS["sse2"], vector_bytes=64, registers=32)
    check(wide, FLOAT_KINDS[:7], range(2), tmp_path)


@ON_X86
@pytest.mark.parametrize("name", OTHERS)
def test_instructions_that_this_machine_lacks_are_at_least_assembled(name):
    machine = machine_with(instructions := INSTRUCTION_SETS[name])
    for kind in ["few_rows", *kinds_for(instructions)[-2:]]:
        workload, schedule = case_of(kind, name, machine)
        [code] = single_kernel(CpuSpace(workload, machine), schedule, len(workload.inputs), 1).codes
        assert code.symbol.encode() in toolchain_for(instructions).object(code.source)


def mapping(function, arrays, dtype):
    inputs = tuple(TensorType(array.shape, array.dtype.name) for array in arrays)
    step = Step(Map(function), tuple(range(len(arrays))), dtype)
    return Workload(inputs, (step,), TensorType(arrays[0].shape, dtype))


def on_this_machine(workloads, operands, folder):
    target = find_target("cpu")
    cases = [(workload, target.space(workload).default()) for workload in workloads]
    return results_of(cases, operands, target.machine, target.toolchain, folder)


BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "exact_div",
    "pow",
    "max",
    "min",
    "equal",
    "less",
    "less_equal",
]
OF_INTEGERS = ["bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right"]
OF_TRUTHS = ["and", "or", "xor"]


def test_every_function_matches_numpy_at_its_edges(tmp_path):
    edges = np.array(
        [
            0,
            -0.0,
            1e-5,
            0.05,
            0.5,
            -0.5,
            1,
            -1,
            1.5,
            2.5,
            -7,
            30,
            88.5,
            -80,
            200,
            -3e38,
            np.inf,
            -np.inf,
            np.nan,
        ],
        "float32",
    )
    wholes = np.array([0, 1, -1, 2, -7, 31, 32, 70, 2**31 - 1, -(2**31)], "int32")
    floats, integers = ([grid.ravel() for grid in np.meshgrid(x, x)] for x in (edges, wholes))
    truths = [each > 0 for each in integers]
    calls = [(name, floats, "float32") for name in BINARY]
    calls += [(name, integers, "int32") for name in ["div", "max", "less", *OF_INTEGERS]]
    calls += [(name, integers[:1], "int32") for name in ("abs", "sign", "bitwise_not")]
    calls += [(name, truths, "bool") for name in OF_TRUTHS] + [("not", truths[:1], "bool")]
    calls += [("where", [floats[0] > 1, *floats], "float32"), ("cast", floats[:1], "bool")]
    calls += [("cast", floats[:1], "float16"), ("cast", integers[:1], "uint8")]
    others = FUNCTIONS.keys() - {name for name, *_ in calls}
    calls += [
        (name, floats[:1], "float32") for name in sorted(others) if not FUNCTIONS[name].rescales
    ]
    workloads = [
        mapping(n, arrays, "bool" if FUNCTIONS[n].is_predicate else dtype)
        for n, arrays, dtype in calls
    ]

    results = on_this_machine(workloads, [arrays for _, arrays, _ in calls], tmp_path)

    for (name, arrays, _), workload, result in zip(calls, workloads, results, strict=True):
        expected, is_fair = workload.evaluate(arrays), np.full(result.shape, True)
        if name == "div" and result.dtype == "int32":
            is_fair = (arrays[0] != -(2**31)) | (arrays[1] != -1)  # It only must not trap.
        np.testing.assert_allclose(result[is_fair], expected[is_fair], 2e-6, 2e-6, err_msg=name)


def test_the_curves_are_good_to_a_few_millionths(tmp_path):
    x = np.concatenate([np.linspace(-12, 12, 4001), np.geomspace(1e-20, 80, 1000)]).astype(
        "float32"
    )
    exact = {
        "exp": math.exp,
        "tanh": math.tanh,
        "erf": math.erf,
        "sigmoid": lambda v: 1 / (1 + math.exp(-v)),
    }
    results = on_this_machine(
        [mapping(name, [x], "float32") for name in exact], [[x]] * 4, tmp_path
    )
    for (name, function), result in zip(exact.items(), results, strict=True):
        rtol = 3e-5 if name == "erf" else 3e-6
        np.testing.assert_allclose(result, list(map(function, x.tolist())), rtol, err_msg=name)


def test_sines_and_cosines_of_any_float_are_good_to_the_last_digit(tmp_path):
    any_bits = np.random.default_rng(0).integers(2**32, size=20_000, dtype="uint32").view("float32")
    edges = [*np.arange(-999, 999) * math.pi / 2, -0.0, math.inf, np.finfo("float32").max]
    x = np.concatenate([any_bits, np.array(edges, "float32")])
    sines, cosines = on_this_machine(
        [mapping(name, [x], "float32") for name in ("sin", "cos")], [[x]] * 2, tmp_path
    )
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(sines, np.sin(x.astype("float64")), 1.2e-7)
        np.testing.assert_allclose(cosines, np.cos(x.astype("float64")), 1.2e-7)
    assert np.signbit(sines[-3]) and cosines[-3] == 1


def test_arctangents_and_logarithms_near_1_take_any_float(tmp_path):
    any_bits = np.random.default_rng(0).integers(2**32, size=20_000, dtype="uint32").view("float32")
    edges = [*np.linspace(-3, 3, 6001), math.inf, -math.inf, np.finfo("float32").max]
    x = np.concatenate([any_bits, np.array(edges, "float32")])
    angles, logarithms = on_this_machine(
        [mapping(name, [x], "float32") for name in ("atan", "log1p")], [[x]] * 2, tmp_path
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        np.testing.assert_allclose(angles, np.arctan(x.astype("float64")), 4e-7)
        np.testing.assert_allclose(logarithms, np.log1p(x.astype("float64")), 4e-7)


def test_a_long_sum_keeps_its_digits(tmp_path):
    x = np.full(4_000_000, 0.1, "float32")
    steps = (Step(Reduce("sum", (0,)), (0,), "float32"),)
    workload = Workload((TensorType(x.shape, "float32"),), steps, TensorType((1,), "float32"))
    assert on_this_machine([workload], [[x]], tmp_path)[0] == pytest.approx(400_000, rel=1e-6)


@pytest.mark.parametrize("kind", FLOAT_KINDS)
def test_a_space_offers_only_legal_schedules_and_refuses_others(kind):
    for seed in range(3):
        machine = replace(machine_with(INSTRUCTION_SETS["avx512"]), threads=[1, 6, 64][seed])
        workload, schedule = case_of(kind, seed, machine)
        space = CpuSpace(workload, machine)
        table = space.expand(0, {})
        assert (table.pop("estimate_us") > 0).all()
        for row in zip(*table.values(), strict=True):
            space.check(dict(zip(table, map(int, row), strict=True)))
        for knob in schedule:
            with pytest.raises(IllegalScheduleError):
                space.check(schedule | {knob: -1})
