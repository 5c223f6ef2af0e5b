"""`aoe quantize` on models with ONNX Runtime's own operators."""

import numpy as np
import onnx
import pytest
from model_builders import run_onnxruntime, save
from quantized_models import products
from rewrite_cases import Builder

import aoe

IMAGE, TOKENS = (1, 16, 8, 8), (1, 6, 32)
OWN = {"domain": "com.microsoft"}


def conv(b, x):
    weights, bias = b.weight(16, 16, 3, 3, scale=0.1), b.weight(16)
    clip = {"activation": "Clip", "activation_params": [-0.5, 1.0]}
    return b.FusedConv(x, weights, bias, x, pads=[1] * 4, name="layer", **clip, **OWN)


def gemm(b, x):
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.3}
    rows = b.Reshape(x, [6, 32])
    return b.FusedGemm(rows, b.weight(8, 32), b.weight(8), transB=1, name="layer", **leaky, **OWN)


def matmul(b, x):
    return b.FusedMatMul(x, b.weight(8, 32), transB=1, alpha=0.25, name="layer", **OWN)


def packed(b, x):
    codes, zeros = (b.constant(b.random.integers(256, size=s), "uint8") for s in ((8, 2, 8), 8))
    operands = (codes, b.weight(8, 2), zeros, "", b.weight(8))
    return b.MatMulNBits(x, *operands, K=32, N=8, block_size=16, name="layer", **OWN)


def attention(b, x):
    return b.Attention(
        x, b.weight(32, 96, scale=0.2), b.weight(96), num_heads=2, name="layer", **OWN
    )


@pytest.mark.parametrize("layer", [conv, gemm, matmul, packed, attention])
def test_a_fused_layer_is_quantized_and_multiplies_bytes(layer, cli, tmp_path):
    b, shape = Builder(), IMAGE if layer is conv else TOKENS
    source, result = save(b.model(layer(b, b.input("x", shape))), tmp_path), tmp_path / "int8.onnx"
    samples = np.random.default_rng(0).normal(size=(4, *shape[1:])).astype("float32")
    np.save(data := tmp_path / "data.npy", samples)
    report = cli("quantize", "-m", source, "-o", result, "--calib_data", data, "--json").json
    assert [(each["name"], each["precision"]) for each in report["layers"]] == [("layer", "int8")]
    assert report["accuracy"]["float_model"] == pytest.approx(1, abs=1e-6)
    assert any(node.domain for node in onnx.load(result).graph.node) == (layer is attention)
    compiled, inputs = aoe.compile(result), {"x": samples[:1]}
    assert sum(products(compiled)) == 1
    [wanted], [got] = run_onnxruntime(source, inputs).values(), compiled.run(inputs).values()
    np.testing.assert_allclose(got, wanted, atol=0.05 * np.abs(wanted).max())
