"""What every target must do. The toy one shows that a new target needs only a registry entry."""

import json

import numpy as np
import pytest
from model_builders import ModelBuilder, run_onnxruntime, save, structured_inputs
from toy_target import TOY

import aoe
from aoe.kernels import registry, tables
from aoe.kernels.check_inputs import seeded_operand
from aoe.kernels.errors import ChipError, IllegalScheduleError
from aoe.kernels.runner import Timing
from aoe.kernels.space import ESTIMATE
from aoe.options.targets import find_target, restore_target

pytestmark = pytest.mark.usefixtures("compile_cache")


@pytest.fixture(autouse=True)
def _register_the_toy(monkeypatch):
    monkeypatch.setitem(registry.KINDS, "toy", TOY)


@pytest.fixture(params=["Ascend310P3", "cpu", "toy"])
def target(request):
    return find_target(request.param)


def classifier():
    b = ModelBuilder()
    x = b.node("MatMul", b.input("x", [48, 64]), b.weight(64, 40, scale=0.2))
    return b.model(b.node("Softmax", b.node("Relu", b.node("Add", x, b.weight(40)))))


@pytest.fixture
def workloads(target):
    plan = aoe.compile(classifier(), soc_version=target.name).build.plan
    return [kernel.workload for kernel in plan.distinct_kernels.values()]


def schedules_in(table):
    return [tables.schedule_at(table, row) for row in range(tables.length(table))]


def test_its_description_is_json_that_restores_it(target):
    again = restore_target(json.loads(json.dumps(target.description)))
    identities = [(each.name, each.structure, each.stamp) for each in (target, again)]
    assert identities[0] == identities[1]


def test_its_kind_agrees_with_it(target):
    kind = registry.kind_of(target.name)
    assert kind is registry.KINDS[target.description["kind"]]
    assert target.name in registry.target_names()
    assert kind.timing == target.timing
    assert kind.has_libraries == (target.packager.linker is not None)
    assert kind.has_libraries == (target.loader is not None)
    assert (kind.half_type == "float16") != target.lowering.keeps_model_types


def test_fewer_cores_keep_their_records_apart(target):
    assert target.with_cores(target.hardware.cores).structure == target.structure
    one = target.with_cores(1)
    assert one.hardware.cores == 1
    assert (one.structure == target.structure) == (target.hardware.cores == 1)
    with pytest.raises(ChipError):
        target.with_cores(100_000)


def test_lowering_offers_the_formats_that_the_plan_has(target, workloads):
    for workload in workloads:
        assert target.lowering.least_multiply_adds(workload) <= workload.multiply_adds
    matmul = next(workload for workload in workloads if workload.multiply_adds)
    assert len(matmul.steps) > 1 and target.lowering.fuses(matmul)
    usual, wide = (target.lowering.format_choices(matmul, wide=each) for each in (False, True))
    inputs, output = usual[0]
    assert output == matmul.output.format and usual[0] in wide
    assert all(x.format in formats for x, formats in zip(matmul.inputs, inputs, strict=True))


def test_a_space_lists_only_legal_schedules_with_their_estimates(target, workloads):
    for space in map(target.space, workloads):
        default, expanded = space.default(), {}
        for level in range(len(space.levels)):
            expanded = tables.select(space.expand(level, expanded), slice(8))
        neighbours = space.neighbours(default)
        assert tables.schedule_at(neighbours, 0) == default
        for table in (expanded, neighbours, space.adapted(default)):
            assert np.all(np.isfinite(table[ESTIMATE]) & (table[ESTIMATE] > 0))
            np.testing.assert_allclose(space.estimate(table), table[ESTIMATE])
            for schedule in schedules_in(table):
                space.check(schedule)
                space.widened().check(schedule)


def test_an_illegal_schedule_is_refused_and_never_timed(target, workloads):
    space = target.space(workloads[0])
    for illegal in ({}, dict.fromkeys(space.default(), -3)):
        with pytest.raises(IllegalScheduleError):
            space.check(illegal)
        with pytest.raises(IllegalScheduleError):
            target.runner.measure(workloads[0], [illegal])


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_runner_gives_a_finite_timing_for_each_schedule(target, workloads, interleaved):
    workload = max(workloads, key=lambda each: each.multiply_adds)
    default = target.space(workload).default()
    outcomes = target.runner.measure(workload, [default, default], interleaved=interleaved)
    assert [type(outcome) for outcome in outcomes] == [Timing, Timing]
    assert all(0 < us < np.inf for outcome in outcomes for us in outcome.samples_us)
    assert target.runner.is_noisy or outcomes[0] == outcomes[1]
    target.runner.check(workload, default)
    assert target.runner.usage(workload, default).multiply_adds > 0
    assert target.runner.roofline.bound(workload.multiply_adds, 0) > 0


def test_a_packaged_kernel_matches_numpy(target, workloads):
    for workload in workloads:
        default = target.space(workload).default()
        operands = [seeded_operand(workload, n) for n in range(len(workload.inputs))]
        stored = target.packager.executable(workload, default)([x.stored for x in operands])
        expected = workload.evaluate([operand.values() for operand in operands])
        np.testing.assert_allclose(workload.output.layout.unpack(stored), expected, atol=1e-3)
        assert target.packager.listing(workload, default).strip()


def test_it_tunes_banks_compiles_and_runs(target, cli, tmp_path):
    model = classifier()
    options = {"soc_version": target.name}
    # One process, since a worker would not have the toy in its registry.
    report = aoe.tune(model, jobs=1, **options)
    assert report.tasks.run > 0 and report.tuned_us <= report.default_us
    assert aoe.tune(model, jobs=1, **options).evaluations == 0
    assert {each["state"] for each in cli("bank", "list", "--json").json["records"]} == {"current"}
    assert cli("bank", "verify").status == 0

    compiled = aoe.compile(model, **options)
    assert (compiled.bank_misses, compiled.latency_us) == (0, pytest.approx(report.tuned_us))
    compiled.save(path := tmp_path / "model.aoem")
    inputs = structured_inputs(model)
    outputs = aoe.load(path).run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(outputs[name], expected, atol=2e-3)
    assert cli("verify", path, "--model", save(model, tmp_path)).status == 0
    assert cli("profile", path, "--report", tmp_path / "report.html").status == 0


@pytest.mark.parametrize("is_deeper", [False, True])
def test_a_failed_candidate_is_counted_and_the_best_other_one_wins(is_deeper):
    model = classifier()
    report = aoe.tune(model, soc_version="toy", jobs=1, Fdeeper_opat=is_deeper)
    assert report.failed_candidates > 0
    choices = aoe.compile(model, soc_version="toy").build.choices.values()
    # Of 48 rows, one at a time costs 48 + 1/4. Sixteen cost 3 + 4, which is the least.
    assert report.default_us - report.tuned_us == pytest.approx(len(choices) * (48.25 - 7))
    assert {choice.schedule["rows"] for choice in choices} == {16}
