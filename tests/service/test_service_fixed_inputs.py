import numpy as np
from importing import parse

import aoe


def test_a_job_takes_fixed_inputs(sqlite_fleet, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("AOE_SERVICE", sqlite_fleet.serve().url)
    model = parse("g (float[6] x, int64[2] to) => (float[] y) { h = Neg(x)  y = Reshape(h, to) }")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert cli("submit", "--model", path, "--fixed_input=to=3,2", "-o", tmp_path / "m").status == 0
    outputs = aoe.load(tmp_path / "m.aoem").run({"x": np.ones(6, "float32")})
    np.testing.assert_array_equal(outputs["y"], -np.ones((3, 2)))
