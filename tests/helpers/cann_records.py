"""CANN's records, and models of one matmul, for the tests of its bank and of the runner."""

import json
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from paths import ROOT

from aoe.kernels.npu.cann.bank_file import line_of
from aoe.kernels.npu.cann.key import Key
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape

CHIP = "Ascend910B3"
FILE = f"{CHIP}/unified_bank/{CHIP}_20_AiCore_MatMulV3_runtime_kb.json"
SHAPE = MatmulShape(512, 1024, 768)
STANDARD = Knowledge(
    usedCoreNum=16,
    singleCoreM=128,
    singleCoreN=256,
    singleCoreK=768,
    baseM=128,
    baseN=256,
    baseK=64,
    depthA1=16,
    depthB1=8,
    stepM=1,
    stepN=1,
    iterateOrder=0,
    stepKa=8,
    stepKb=4,
    dbL0A=2,
    dbL0B=2,
    dbL0C=1,
    l2IterateOrder=0,
    tilingEnable=0,
    l2MTileCnt=1,
    l2NTileCnt=1,
    l2MTileBlock=4,
    l2NTileBlock=4,
)
SHARED_K = replace(
    STANDARD,
    usedCoreNum=2,
    singleCoreM=384,
    singleCoreN=1024,
    singleCoreK=384,
    baseN=128,
    baseK=128,
    depthA1=9,
    depthB1=6,
    stepM=3,
    iterateOrder=1,
    stepKa=3,
    stepKb=3,
    dbL0C=2,
    tilingEnable=3,
)


def record(shape=SHAPE, tiling=STANDARD, **changes):
    """Return a record as JSON data, with some fields of its tiling changed."""
    return json.loads(line_of(Key.of(shape), replace(tiling, **changes)))


def write_records(path, *records):
    """Write records, each JSON data or a line of text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in records))
    return path


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edited_chip(folder, old, new):
    """Write a copy of the chip's file that keeps its name, with one figure changed."""
    text = (ROOT / "kernels" / "npu" / "presets" / f"{CHIP}.toml").read_text()
    assert old in text
    (path := folder / "mine.toml").write_text(text.replace(old, new))
    return path


def half_model(nodes, inputs, weights=None):
    """Return a float16 model whose nodes are (type, inputs, output, attributes)."""
    graph = helper.make_graph(
        [helper.make_node(kind, ins, [out], name=out, **more) for kind, ins, out, more in nodes],
        "model",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT16, s) for n, s in inputs.items()],
        [helper.make_tensor_value_info(nodes[-1][2], TensorProto.FLOAT16, None)],
        [
            numpy_helper.from_array(np.random.default_rng(0).random(s).astype("float16"), name)
            for name, s in (weights or {}).items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def matmul_model(shape=SHAPE):
    inputs = {"a": [shape.m, shape.k], "b": [shape.k, shape.n]}
    return half_model([("MatMul", ["a", "b"], "y", {})], inputs)
