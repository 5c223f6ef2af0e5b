"""ONNX Runtime's own operators, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from graph_interpreter import host_nodes, interpret
from importing import refusal
from model_builders import ModelBuilder, run_onnxruntime, small_cnn
from onnxruntime.quantization import QuantFormat
from quantized_models import products, quantized, steps_off

import aoe
from aoe.frontend.importer import import_model
from aoe.frontend.importer.registry import LOWERINGS, find_lowering
from aoe.kernels.errors import UnsupportedError
from aoe.kernels.ir.graph import Graph, Value, constant
from aoe.kernels.ir.language import Expr

RANDOM = np.random.default_rng(0)


class Fed:
    """An input of the model. A plain array is a weight, and None an omitted input."""

    def __init__(self, array):
        self.array = array


def w(*shape, scale=0.5):
    return RANDOM.normal(0, scale, shape).astype("float32")


def x(*shape):
    return Fed(w(*shape, scale=1))


def ints(values, dtype="int32"):
    return Fed(np.array(values, dtype))


def codes(*shape, dtype="uint8", bits=8):
    low = 0 if dtype == "uint8" else -(2 ** (bits - 1))
    return RANDOM.integers(low, low + 2**bits, shape).astype(dtype)


def q(scale, zero, dtype="uint8"):
    return np.array(scale, "float32"), None if zero is None else np.array(zero, dtype)


def qx(*shape, dtype="uint8", zero=7):
    """Return fed bytes, with their scale and zero point."""
    middle = zero and zero + (128 if dtype == "uint8" else 0)
    return Fed(codes(*shape, dtype=dtype)), *q(RANDOM.uniform(0.02, 0.03), middle, dtype)


class Case:
    """A model of one node. `outputs` has a 1 for each output that the model gives."""

    def __init__(self, op_type, *operands, outputs="1", **attributes):
        self.op_type, self.operands, self.attributes = op_type, operands, attributes
        self.outputs = outputs
        self.domain = "" if op_type in IN_DEFAULT_DOMAIN else "com.microsoft"
        self.inputs = {f"x{i}": x.array for i, x in enumerate(operands) if isinstance(x, Fed)}

    @property
    def model(self):
        b = ModelBuilder(opset=14)
        names = [
            b.input(f"x{i}", x.array.shape, x.array.dtype)
            if isinstance(x, Fed)
            else ("" if x is None else b.constant(x))
            for i, x in enumerate(self.operands)
        ]
        b.node(self.op_type, *names, domain=self.domain, **self.attributes)
        b.nodes[0].output[:] = [f"y{i}" if on == "1" else "" for i, on in enumerate(self.outputs)]
        return b.model(*filter(None, b.nodes[0].output))

    def check(self, results, tolerance):
        for name, expected in run_onnxruntime(self.model, self.inputs).items():
            result = results[name]
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), name
            errors = np.abs(result.astype("float64") - expected)
            if expected.dtype.kind == "f":
                assert errors.max() <= tolerance * np.abs(expected).max(), name
            else:
                # A number that is within rounding of a tie may go either way.
                assert errors.max() <= 1, name
                assert errors.mean() <= max(0.02, 5 * tolerance), name


def name_of(case):
    return case.op_type if isinstance(case, Case) else None


def gqa(batch, tokens, cached, last, total, *more, packed=False, width=16, **attributes):
    """Return a GroupQueryAttention of four heads in two groups."""
    new = [x(batch, tokens, heads * width) for heads in (4, 2, 2)]
    past = [None if cached is None else x(batch, 2, cached, width) for _ in range(2)]
    operands = [x(batch, tokens, 8 * width), None, None] if packed else new
    operands += [*past, ints(last), np.array(total, "int32"), *more]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": "111"}
    return Case("GroupQueryAttention", *operands, **attributes)


def attention(*more, **attributes):
    return Case("Attention", x(2, 5, 12), w(12, 48), w(48), *more, num_heads=2, **attributes)


def mha(*more, keys=5, **attributes):
    operands = x(2, 5, 16), x(2, keys, 16), x(2, keys, 16)
    return Case("MultiHeadAttention", *operands, *more, num_heads=2, **attributes)


def nbits(*more, bits=4, depth=80, **attributes):
    """Return a MatMulNBits of 6 columns and three blocks, the last of them partial."""
    operands = x(2, 3, depth), codes(6, 3, 4 * bits), w(6, 3)
    sizes = {"K": depth, "N": 6, "bits": bits, "block_size": 32}
    return Case("MatMulNBits", *operands, *more, **sizes, **attributes)


IN_DEFAULT_DOMAIN = ("LayerNormalization", "SimplifiedLayerNormalization")
IMAGE, FILTERS = x(2, 4, 7, 8), w(6, 4, 3, 3)
TABLES, NARROW_TABLES = (w(12, 8), w(12, 8)), (w(12, 4), w(12, 4))
PADDING = ints([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1]])
IDS, SEGMENTS = ints([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]]), ints([[0, 0, 1, 1, 1], [0, 1, 1, 1, 1]])
POSITIONS = Fed(IDS.array.astype("int64"))
EMBEDDINGS = w(10, 8), w(7, 8), w(2, 8), w(8), w(8)
# Weights of 7 bits, since on some processors ONNX Runtime's sums of wider ones saturate.
MATRIX = codes(20, 6, dtype="int8", bits=7)
PER_COLUMN = np.linspace(0.01, 0.02, 6, dtype="float32"), codes(6, dtype="int8", bits=3)
SUMS = RANDOM.integers(-3000, 3000, (5, 6)).astype("int32")

CASES = [
    *(
        Case("FusedConv", IMAGE, FILTERS, w(6), activation=name)
        for name in ("Relu", "Tanh", "Sigmoid", "HardSwish")
    ),
    *(
        Case("FusedConv", IMAGE, FILTERS, activation=name, activation_params=numbers)
        for name, numbers in {
            "LeakyRelu": [0.3],
            "Clip": [-1.0, 2.0],
            "HardSigmoid": [0.1, 0.4],
        }.items()
    ),
    Case("FusedConv", IMAGE, FILTERS, None, x(2, 6, 7, 8), activation="Relu", pads=[1, 0, 1, 2]),
    Case("FusedConv", IMAGE, w(6, 2, 2, 3), group=2, dilations=[2, 1], kernel_shape=[2, 3]),
    Case("FusedConv", IMAGE, FILTERS, strides=[2, 3], auto_pad="SAME_LOWER"),
    *(
        Case("FusedGemm", x(3, 4), w(4, 5), w(5), activation=name)
        for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")
    ),
    *(
        Case("FusedGemm", x(3, 4), w(4, 5), activation=name, activation_alpha=0.3, **more)
        for name, more in {
            "LeakyRelu": {},
            "Elu": {},
            "ThresholdedRelu": {},
            "HardSigmoid": {"activation_beta": 0.4},
            "Selu": {"activation_gamma": 2.0},
        }.items()
    ),
    Case(
        "FusedGemm",
        x(4, 3),
        w(5, 4),
        w(3, 1),
        activation="Relu",
        alpha=0.5,
        beta=2.0,
        transA=1,
        transB=1,
    ),
    Case("FusedMatMul", x(2, 3, 4), x(5, 4), transB=1, alpha=0.25),
    Case("FusedMatMul", x(2, 4, 3), x(4, 5), transA=1),
    Case("FusedMatMul", x(2, 3, 4), x(4), alpha=2.0),
    Case("FusedMatMul", x(3, 2, 6, 4), x(2, 6, 4, 5), transBatchA=1),
    Case("FusedMatMul", x(4, 2, 3), x(5, 2, 4), transA=1, transB=1, transBatchA=1, transBatchB=1),
    Case("Gelu", x(3, 8)),
    Case("BiasGelu", x(2, 3, 8), w(8)),
    Case("FastGelu", x(3, 8)),
    Case("FastGelu", x(3, 8), w(8)),
    Case("QuickGelu", x(3, 8)),
    Case("QuickGelu", x(3, 8), alpha=0.7),
    Case("LayerNormalization", x(2, 3, 8), w(8), w(8), stash_type=1),
    Case("LayerNormalization", x(2, 3, 8), w(3, 8), axis=1, epsilon=0.5, outputs="111"),
    Case("SimplifiedLayerNormalization", x(2, 3, 8), w(8), stash_type=1),
    Case("SimplifiedLayerNormalization", x(2, 3, 8), w(3, 8), axis=1, epsilon=0.5, outputs="11"),
    Case("SkipLayerNormalization", x(2, 3, 8), x(2, 3, 8), w(8), w(8), w(8), outputs="1001"),
    Case("SkipLayerNormalization", x(2, 3, 8), x(3, 8), w(8), epsilon=0.5, outputs="1111"),
    Case("SkipLayerNormalization", x(3, 8), x(3, 8), w(8), None, w(8)),
    Case("SkipSimplifiedLayerNormalization", x(2, 3, 8), x(2, 3, 8), w(8), w(8), outputs="1001"),
    Case(
        "SkipSimplifiedLayerNormalization",
        x(2, 3, 8),
        x(1, 3, 8),
        w(8),
        epsilon=0.5,
        outputs="1111",
    ),
    Case(
        "EmbedLayerNormalization",
        IDS,
        SEGMENTS,
        *EMBEDDINGS,
        PADDING,
        outputs="111",
        mask_index_type=1,
    ),
    Case(
        "EmbedLayerNormalization",
        IDS,
        SEGMENTS,
        *EMBEDDINGS,
        None,
        SEGMENTS,
        epsilon=0.5,
        outputs="11",
    ),
    Case(
        "EmbedLayerNormalization",
        IDS,
        SEGMENTS,
        *EMBEDDINGS,
        None,
        ints([[6, 5, 4, 3, 2]]),
        outputs="11",
    ),
    Case("EmbedLayerNormalization", IDS, None, *EMBEDDINGS[:2], None, w(8), w(8), outputs="11"),
    Case("RotaryEmbedding", x(2, 5, 32), POSITIONS, *TABLES, scale=1.0, is_packed_batching=0),
    Case("RotaryEmbedding", x(2, 3, 5, 16), ints([4], "int64"), *TABLES, interleaved=1),
    Case(
        "RotaryEmbedding",
        x(2, 5, 32),
        POSITIONS,
        *NARROW_TABLES,
        num_heads=2,
        rotary_embedding_dim=8,
    ),
    attention(),
    attention(PADDING, scale=0.1),
    attention(PADDING, mask_filter_value=-2.0),
    attention(ints([3, 5])),
    attention(ints([3, 5, 1, 2])),
    attention(ints(RANDOM.integers(0, 2, (2, 5, 5)) | np.eye(5, dtype=int)), unidirectional=1),
    attention(None, None, x(1, 2, 5, 5), do_rotary=0, past_present_share_buffer=0),
    attention(qkv_hidden_sizes=[12, 12, 24]),
    attention(None, x(2, 2, 2, 3, 8), unidirectional=1, outputs="11"),
    attention(None, x(2, 2, 2, 0, 8), outputs="11"),
    mha(keys=7),
    mha(w(48), PADDING, x(2, 1, 5, 5), scale=0.2, mask_filter_value=-2.0),
    mha(None, ints([3, 7]), keys=7),
    mha(None, ints(RANDOM.integers(0, 2, (2, 5, 7)) | np.eye(5, 7, dtype=int)), keys=7),
    mha(w(48), None, None, x(2, 2, 3, 8), x(2, 2, 3, 8), unidirectional=1, outputs="111"),
    mha(None, None, None, x(2, 2, 0, 8), x(2, 2, 0, 8), outputs="111"),
    Case("MultiHeadAttention", x(2, 5, 16), x(2, 7, 16), x(2, 7, 6), w(38), num_heads=2),
    Case("MultiHeadAttention", x(2, 5, 16), x(2, 2, 7, 8), x(2, 2, 7, 8), w(48), num_heads=2),
    gqa(2, 5, None, [4, 4], 5, scale=0.1, causal=1, qk_output=0, k_quant_type="NONE"),
    gqa(1, 1, 4, [4], 5, sliding_window_cache=0, v_quant_type="NONE", qk_norm_epsilon=0.5),
    gqa(2, 5, 0, [4, 2], 5, *TABLES, do_rotary=1),
    gqa(2, 5, 9, [4, 4], 5, packed=True, local_window_size=2),
    gqa(2, 5, None, [4, 1], 5, local_window_size=2),
    gqa(2, 5, None, [4, 4], 5, *TABLES, POSITIONS, do_rotary=1),
    gqa(2, 5, None, [4, 2], 5, *TABLES, width=32, do_rotary=1),
    gqa(2, 5, None, [4, 1], 5, local_window_size=2, softcap=3.0),
    gqa(2, 5, None, [4, 1], 5, None, None, None, x(2, 1, 5, 5), w(4), local_window_size=2),
    gqa(2, 1, 6, [6, 3], 7, *TABLES, do_rotary=1, rotary_interleaved=1),
    gqa(2, 1, 9, [6, 3], 7, *TABLES, ints([[2], [9]], "int64"), do_rotary=1, local_window_size=3),
    gqa(1, 3, 4, [6], 7, None, None, None, x(1, 4, 3, 7), softcap=1.5),
    gqa(1, 3, 9, [5], 6, None, None, None, x(1, 1, 3, 6), smooth_softmax=1),
    gqa(1, 3, 4, [5], 7, *TABLES, None, None, w(4), packed=True, do_rotary=1),
    nbits(),
    nbits(codes(6, 2), None, w(6), accuracy_level=1, weight_prepacked=0),
    nbits(codes(12), depth=96),
    nbits(w(6, 3, scale=4)),
    nbits(bits=8),
    nbits(codes(6, 3), bits=8),
    nbits(bits=2),
    nbits(codes(6, 1), bits=2),
    Case("QuantizeLinear", x(9, 6), *q(0.02, 120)),
    Case("QuantizeLinear", x(9, 6), *q(0.001, -5, "int16")),
    Case("QuantizeLinear", x(9, 6), *PER_COLUMN),
    Case("QuantizeLinear", x(6, 9), *PER_COLUMN, axis=0),
    Case("DequantizeLinear", *qx(9, 6, zero=None)),
    Case("DequantizeLinear", Fed(MATRIX.T.copy()), *PER_COLUMN, axis=0),
    *(
        case
        for kind, zero in (("uint8", 120), ("int8", -3))
        for image in [qx(2, 4, 7, 8, dtype=kind)]
        for case in (
            Case("QLinearAdd", *image, *qx(4, 1, 8, dtype=kind), *q(0.04, zero, kind)),
            Case("QLinearMul", *qx(8, dtype=kind), *image, *q(0.07, zero, kind)),
            Case("QLinearSigmoid", *image, *q(0.008, zero, kind)),
            Case("QLinearLeakyRelu", *image, *q(0.03, zero, kind), alpha=0.2),
            Case("QLinearAveragePool", *image, *q(0.02, zero, kind), kernel_shape=[3, 2]),
            Case("QLinearSoftmax", *image, *q(1 / 256, zero, kind), opset=13),
        )
    ),
    Case("QLinearLeakyRelu", *qx(9, 8), *q(0.01, 20)),
    Case("QLinearLeakyRelu", *qx(9, 8, dtype="int8", zero=None), *q(0.03, None)),
    Case("QLinearSigmoid", *qx(9, 8, dtype="int8", zero=None), *q(0.008, None)),
    Case("QLinearAdd", *qx(9, 8), *qx(8), q(0.04, None)[0]),
    Case("QLinearMul", *qx(9, 8, dtype="int8"), *qx(8, dtype="int8"), q(0.07, None)[0]),
    Case("QLinearSoftmax", *qx(9, 3, 4), *q(0.0051, 0), opset=13, axis=1),
    Case("QLinearSoftmax", *qx(9, 3, 4), *q(1 / 256, 0), opset=11, axis=1),
    *(
        Case("QLinearAveragePool", *qx(2, 4, 8, 8), *q(0.02, 120), kernel_shape=[3, 3], **more)
        for more in (
            {"pads": [1, 0, 1, 2]},
            {"pads": [1, 1, 1, 1], "count_include_pad": 1},
            {"strides": [2, 2], "ceil_mode": 1},
            {"strides": [2, 3], "auto_pad": "SAME_UPPER", "channels_last": 1},
        )
    ),
    Case("QLinearGlobalAveragePool", *qx(2, 9, 3, 5), *q(0.01, 120)),
    Case("QLinearGlobalAveragePool", *qx(2, 3, 5, 9), *q(0.01, 120), channels_last=1),
    Case("QLinearConcat", *q(0.025, 120), *qx(2, 3, 5), *qx(2, 4, 5), *qx(2, 1, 5), axis=-2),
    Case("QGemm", *qx(5, 20), MATRIX, *q(0.01, 2, "int8")),
    Case("QGemm", *qx(5, 20), MATRIX, *PER_COLUMN, SUMS[0], *q(0.1, 120)),
    Case("QGemm", *qx(20, 5), MATRIX.T, *PER_COLUMN, SUMS, alpha=0.5, transA=1, transB=1),
    Case("QGemm", *qx(5, 20), MATRIX, *PER_COLUMN, SUMS[:, :1]),
    Case("MatMulIntegerToFloat", Fed(codes(2, 5, 20)), MATRIX, w(1), w(1)),
    Case("MatMulIntegerToFloat", Fed(codes(5, 20)), MATRIX, w(6), w(1), codes(1)),
    Case(
        "MatMulIntegerToFloat",
        Fed(codes(5, 20)),
        MATRIX,
        x(1),
        w(6),
        Fed(codes(1)),
        PER_COLUMN[1],
        w(6, scale=99),
    ),
    Case("DynamicQuantizeMatMul", x(2, 5, 20), MATRIX, w(1)),
    Case("DynamicQuantizeMatMul", x(2, 5, 20), MATRIX, *PER_COLUMN, w(1, 1, 6)),
    Case("DynamicQuantizeMatMul", x(5, 20), MATRIX, *PER_COLUMN, w(6)),
]
MASKED_ROWS = [
    attention(ints([[1, 1, 1, 0, 0], [0, 0, 0, 0, 0]])),
    attention(PADDING, unidirectional=1),
    attention(ints([0, 5]), mask_filter_value=float(np.finfo("float32").min)),
]
ON_TARGETS = [
    Case("FusedConv", IMAGE, FILTERS, w(6), x(2, 6, 5, 6), activation="Relu"),
    Case("FusedMatMul", x(2, 3, 4), x(5, 4), transB=1, alpha=0.25),
    Case("BiasGelu", x(2, 3, 8), w(8)),
    Case("SkipSimplifiedLayerNormalization", x(2, 3, 8), x(2, 3, 8), w(8), outputs="1001"),
    Case("EmbedLayerNormalization", IDS, SEGMENTS, *EMBEDDINGS, PADDING, outputs="11"),
    Case("RotaryEmbedding", x(2, 5, 32), POSITIONS, *TABLES),
    mha(w(48), PADDING),
    gqa(2, 1, 6, [6, 3], 7, *TABLES, do_rotary=1),
    nbits(codes(6, 2)),
    Case("DynamicQuantizeMatMul", x(5, 20), MATRIX, *PER_COLUMN, w(6)),
]


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_operator_matches_onnx_runtime(case):
    graph = import_model(case.model, {name: x.shape for name, x in case.inputs.items()})
    assert not host_nodes(graph)
    case.check(interpret(graph, case.inputs), 2e-5)


@pytest.mark.parametrize(
    "case",
    [mha(w(48), PADDING), gqa(2, 5, None, [4, 1], 5, local_window_size=2), nbits()],
    ids=name_of,
)
def test_float16_matches_onnx_runtime(case):
    def halved(operand):
        if isinstance(operand, Fed):
            return Fed(halved(operand.array))
        is_float = operand is not None and operand.dtype == "float32"
        return operand.astype("float16") if is_float else operand

    half = Case(case.op_type, *map(halved, case.operands), outputs=case.outputs, **case.attributes)
    half.check(interpret(import_model(half.model, {}), half.inputs), 1e-2)


def test_every_operator_has_a_case():
    tested = {f"{case.domain}::{case.op_type}" for case in CASES}
    assert tested == {name for name in LOWERINGS if "::" in name}


@pytest.mark.parametrize("case", MASKED_ROWS, ids=name_of)
def test_a_wholly_masked_row_matches_onnx_runtime(case):
    # ONNX Runtime adds -10000 to such a row's scores, which rounds them to steps of 1e-3.
    case.check(interpret(import_model(case.model, {}), case.inputs), 1e-3)
    case.check(aoe.compile(case.model).run(case.inputs), 2e-2)


@pytest.mark.parametrize("case", ON_TARGETS, ids=name_of)
@pytest.mark.parametrize(("target", "tolerance"), [("Ascend310P3", 2e-2), ("cpu", 2e-4)])
def test_family_runs_on_each_target(case, target, tolerance):
    case.check(aoe.compile(case.model, soc_version=target).run(case.inputs), tolerance)


@pytest.mark.parametrize("target", ["Ascend310P3", "cpu"])
def test_a_model_of_quantized_operators_multiplies_bytes(target, tmp_path):
    model = quantized(small_cnn(batch=8), tmp_path, quant_format=QuantFormat.QOperator)
    assert {"QLinearAdd", "QGemm"} <= {node.op_type for node in model.graph.node}
    assert not host_nodes(import_model(model, {}))
    compiled = aoe.compile(model, soc_version=target)
    assert set(products(compiled)) == {True}
    assert steps_off(compiled, model).max() <= 1


def test_planning_reads_no_packed_weight(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        nbits(codes(6, 2)).model,
        path,
        save_as_external_data=True,
        location="weights",
        size_threshold=0,
    )
    (tmp_path / "weights").unlink()
    graph = import_model(path, {})
    assert not host_nodes(graph)
    assert graph.outputs["y0"].shape == (2, 3, 6)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("FusedGemm", x(3, 4), w(4, 5), activation="ScaledTanh"), "activation 'ScaledTanh'"),
        (Case("FusedMatMul", x(2, 4, 3), x(4), transA=1), "a vector"),
        (Case("Gelu", x(3), approximate="tanh"), "attribute approximate"),
        (Case("Gelu", x(3), x=1), "attribute x"),
        (Case("Gelu", ints([1, 2])), "is int32"),
        (Case("BiasGelu", x(3), w(3).astype("float16")), "mix float16 and float32"),
        (Case("RotaryEmbedding", x(2, 5, 32), POSITIONS, *TABLES, scale=2.0), "a scale"),
        (attention(do_rotary=1), "do_rotary"),
        (attention(None, None, None, ints([0])), "first 6 inputs"),
        (attention(ints(np.ones((2, 1, 5, 5)))), "a mask of shape"),
        (mha(keys=7, unidirectional=1), "unidirectional"),
        (Case("MultiHeadAttention", x(2, 5, 2, 3, 8), num_heads=2), "packed"),
        (gqa(2, 5, None, [4, 4], 5, causal=0), "only causal"),
        (gqa(2, 5, None, [4, 4], 5, *[None] * 7, w(16), w(16)), "first 12 inputs"),
        (nbits(None, np.zeros(80, "int32")), "plain blocks"),
        (nbits(Fed(codes(6, 2))), "not known until the model runs"),
    ],
    ids=name_of,
)
def test_another_variant_is_left_to_the_host(case, reason):
    graph = Graph()
    arrays = [each.array if isinstance(each, Fed) else each for each in case.operands]
    values = [
        Value(array.shape, array.dtype.name) if isinstance(each, Fed) else constant(array)
        for each, array in zip(case.operands, arrays, strict=True)
    ]
    operands = [None if a is None else Expr(graph, v) for a, v in zip(arrays, values, strict=True)]
    lowering = find_lowering(f"{case.domain}::{case.op_type}", 1)
    with pytest.raises(UnsupportedError, match=reason):
        lowering.apply(graph, operands, case.attributes, len(case.outputs))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("BiasGelu", x(3, 8)), "its input bias is missing"),
        (Case("BiasGelu", x(3, 8), w(3, 1)), "its input bias has shape [3, 1], and not [8]"),
        (Case("QuickGelu", x(3), alpha="much"), "attribute alpha is missing or has the wrong type"),
        (Case("FusedConv", IMAGE, FILTERS, pads=1), "attribute pads"),
        (Case("Attention", x(2, 5, 12), w(12, 48)), "attribute num_heads is missing"),
        (Case("Attention", x(2, 5, 12), w(12, 48), num_heads=5), "does not split into 5 heads"),
        (Case("QLinearConcat", *q(0.025, 120), *qx(2, 3)[:2], axis=0), "each part needs"),
        (nbits(depth=200), "has shape [6, 3, 16], and not [6, 7, 16]"),
    ],
    ids=name_of,
)
def test_an_invalid_node_is_refused(case, cause):
    assert cause in refusal(case.model)
