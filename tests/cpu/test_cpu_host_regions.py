"""The host's regions on a processor: how they are timed, set up and merged."""

import numpy as np
from importing import parse
from model_builders import run_onnxruntime
from onnx import numpy_helper

import aoe
from aoe.frontend.host import costs
from aoe.frontend.host.evaluator import HostSession

SELECTED_ROWS = """g (float[8,16] x, bool[8] keep) => (float[] y) {
    rows = Compress<axis = 0>(x, keep)  y = MatMul(rows, w)
}"""
INPUTS = {"x": np.linspace(-1, 1, 128, dtype="float32").reshape(8, 16), "keep": np.arange(8) < 5}


def selected_rows(seed):
    model, weight = parse(SELECTED_ROWS), np.random.default_rng(seed).random((16, 4), "float32")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


def assert_right(compiled, model, inputs):
    results = compiled.run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-5, strict=True)


def test_regions_are_measured_and_each_session_keeps_its_own_weights(tmp_path):
    models = [selected_rows(seed) for seed in (0, 1)]
    compiled = [aoe.compile(model, soc_version="cpu") for model in models]
    compiled[0].save(tmp_path / "m.aoem")
    loaded = aoe.load(tmp_path / "m.aoem")
    [step] = loaded.build.plan.host_steps
    assert step.program.cost.is_measured and step.program.cost.is_optimized
    assert 0 < loaded.host_us == compiled[0].host_us < loaded.latency_us
    for each, model in zip([loaded, compiled[1]], models, strict=True):
        assert_right(each, model, INPUTS)


def test_a_region_is_not_optimized_if_that_changes_its_numbers(monkeypatch):
    class Careless(HostSession):
        def __init__(self, *arguments, optimize=False):
            super().__init__(*arguments, optimize=optimize)
            self.error = 1e-3 * optimize

        def run(self, inputs):
            return [each + self.error for each in super().run(inputs)]

    [step] = aoe.compile(selected_rows(0)).build.plan.host_steps
    operands = [INPUTS["x"], INPUTS["keep"], np.ones((16, 4), "float32")]
    traced = costs.traced_cost(step.program, operands, "samples")
    assert costs.measured_cost(step.program, operands, [2], traced, 1).is_optimized
    monkeypatch.setattr(costs, "HostSession", Careless)
    assert not costs.measured_cost(step.program, operands, [2], traced, 1).is_optimized


def test_a_short_island_goes_to_the_host_and_a_long_one_stays():
    for size, regions, kernels in ((8, 1, 1), (100_000, 2, 2)):
        model = parse(f"""g (float[{size}] x) => (float[] y) <float k = {{0.7}}> {{
            p = Mod<fmod = 1>(x, k)  n = Neg(p)  a = Abs(n)  q = Mod<fmod = 1>(a, k)  y = Neg(q)
        }}""")
        compiled = aoe.compile(model, soc_version="cpu")
        plan = compiled.build.plan
        assert (len(plan.host_steps), len(plan.kernels)) == (regions, kernels)
        assert_right(compiled, model, {"x": np.linspace(-2, 2, size, dtype="float32")})
