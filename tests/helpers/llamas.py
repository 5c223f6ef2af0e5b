"""Llama-style decoders, with the inputs and the habits of Hugging Face's ONNX export."""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from rewrite_cases import END, Builder


@dataclass(frozen=True)
class Llama:
    layers: int = 2
    hidden: int = 64
    heads: int = 4
    kv_heads: int = 2
    inner: int = 96
    vocabulary: int = 200
    limit: int = 2048
    has_weights: bool = True
    takes_embeddings: bool = False
    takes_positions: bool = True
    takes_cache_position: bool = False
    is_fused: bool = False
    """Whether it has ONNX Runtime's attention, and 4-bit weights, as that project exports it."""

    @property
    def head(self):
        return self.hidden // self.heads

    @property
    def matrix_elements(self):
        """The number of weights that every token is multiplied by."""
        attention = 2 * self.hidden * self.head * (self.heads + self.kv_heads)
        layer = attention + 3 * self.hidden * self.inner
        return self.layers * layer + self.hidden * self.vocabulary

    def cache_bytes(self, rows):
        return 2 * self.layers * self.kv_heads * rows * self.head * 2

    def save(self, folder, kind="with_past"):
        """Write the export. `kind` may also be `without_past`, or `merged` for both in an If."""
        graph = _FusedGraph if self.is_fused else _Graph
        model = graph(self, kind != "without_past").model()
        if kind == "merged":
            model = merged(model, graph(self, False).model())
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"max_position_embeddings": self.limit}))
        (folder / f"{kind}.onnx").write_bytes(model.SerializeToString())
        return folder / f"{kind}.onnx"


LLAMA_7B = Llama(32, 4096, 32, 32, 11008, 32000, 4096, has_weights=False)


class _Graph:
    def __init__(self, llama, has_past):
        self.llama, self.has_past, self.b = llama, has_past, Builder()
        self.outputs = {}

    def model(self):
        b, llama = self.b, self.llama
        # The table is drawn either way, so that the other weights are the same.
        table = self.matrix(llama.vocabulary, llama.hidden, scale=1.0)
        if llama.takes_embeddings:
            x = b.input("inputs_embeds", ["batch", "sequence", llama.hidden])
            b.initializers.pop()
        else:
            x = b.Gather(table, b.input("input_ids", ["batch", "sequence"], "int64"), name="embed")
        present = b.input("attention_mask", ["batch", "past + sequence"], "int64")
        total = b.Gather(b.Shape(present), 1)
        keys = b.Range(0, total, 1)
        queries = b.Range(b.Sub(total, b.Gather(b.Shape(x), 1)), total, 1)
        if llama.takes_cache_position:
            queries = b.input("cache_position", ["sequence"], "int64")
        is_visible = b.And(
            b.LessOrEqual(keys, b.Unsqueeze(queries, [1])),
            b.Cast(b.Unsqueeze(present, [1, 2]), to=TensorProto.BOOL),
        )
        positions = b.Unsqueeze(queries, [0])
        if llama.takes_positions:
            positions = b.input("position_ids", ["batch", "sequence"], "int64")
        rotate = partial(self.rotated, *self.waves(positions))
        for layer in range(llama.layers):
            x = b.Add(x, self.attention(self.norm(x), layer, rotate, is_visible))
            x = b.Add(x, self.feed_forward(self.norm(x)))
        logits = self.head(self.norm(x))
        renamed = {logits: "logits"} | self.outputs
        for node in b.nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        model = b.model(*renamed.values())
        shape = ["batch", "sequence", llama.vocabulary]
        model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, shape))
        return model

    def head(self, x):
        return self.b.MatMul(x, self.matrix(self.llama.hidden, self.llama.vocabulary), name="head")

    def matrix(self, rows, columns, scale=None):
        if self.llama.has_weights:
            return self.b.weight(rows, columns, scale=scale or rows**-0.5)
        tensor = TensorProto(
            name=f"constant{len(self.b.initializers)}",
            dims=[rows, columns],
            data_type=TensorProto.FLOAT,
            data_location=TensorProto.EXTERNAL,
        )
        tensor.external_data.add(key="location", value="model.onnx_data")
        self.b.initializers.append(tensor)
        return tensor.name

    def norm(self, x):
        b = self.b
        root = b.Sqrt(b.Add(b.ReduceMean(b.Pow(x, 2.0), axes=[-1]), 1e-5))
        return b.Mul(b.random.uniform(0.5, 1.5, self.llama.hidden), b.Mul(x, b.Div(1.0, root)))

    def waves(self, positions):
        b, head = self.b, self.llama.head
        rates = 10_000.0 ** (-np.arange(0, head, 2) / head)
        angles = b.MatMul(b.Cast(b.Unsqueeze(positions, [2]), to=TensorProto.FLOAT), rates[None])
        angles = b.Unsqueeze(b.Concat(angles, angles, axis=-1), [1])
        return b.Cos(angles), b.Sin(angles)

    def rotated(self, cos, sin, x):
        b, half = self.b, self.llama.head // 2
        straight = b.Mul(x, cos)
        low, high = b.Slice(x, [0], [half], [3]), b.Slice(x, [half], [END], [3])
        return b.Add(straight, b.Mul(b.Concat(b.Neg(high), low, axis=-1), sin))

    def attention(self, x, layer, rotate, is_visible):
        b, llama = self.b, self.llama

        def heads(count):
            rows = b.MatMul(x, self.matrix(llama.hidden, count * llama.head))
            return b.Transpose(b.Reshape(rows, [0, 0, count, llama.head]), perm=[0, 2, 1, 3])

        q, scale = rotate(heads(llama.heads)), llama.head**-0.25
        k = self.cached(rotate(heads(llama.kv_heads)), f"{layer}.key")
        v = self.cached(heads(llama.kv_heads), f"{layer}.value")
        scores = b.MatMul(b.Mul(q, scale), b.Mul(b.Transpose(k, perm=[0, 1, 3, 2]), scale))
        shares = b.Softmax(b.Add(scores, b.Where(is_visible, 0.0, -np.inf)), axis=-1)
        mixed = b.Transpose(b.MatMul(shares, v), perm=[0, 2, 1, 3])
        return b.MatMul(b.Reshape(mixed, [0, 0, -1]), self.matrix(llama.hidden, llama.hidden))

    def cached(self, x, name):
        b, llama = self.b, self.llama
        if self.has_past:
            past = b.input(f"past_key_values.{name}", ["batch", llama.kv_heads, "past", llama.head])
            x = b.Concat(past, x, axis=-2)
        self.outputs[x] = f"present.{name}"
        if llama.kv_heads == llama.heads:
            return x
        copies = b.Expand(b.Unsqueeze(x, [2]), [1, 1, llama.heads // llama.kv_heads, 1, 1])
        return b.Reshape(copies, [0, llama.heads, -1, llama.head])

    def feed_forward(self, x):
        b, llama = self.b, self.llama
        gate, up = (b.MatMul(x, self.matrix(llama.hidden, llama.inner)) for _ in range(2))
        return b.MatMul(
            b.Mul(b.Mul(gate, b.Sigmoid(gate)), up), self.matrix(llama.inner, llama.hidden)
        )


class _FusedGraph(_Graph):
    def packed(self, x, rows, columns, **more):
        b, blocks = self.b, rows // 32
        codes = b.constant(b.random.integers(256, size=(columns, blocks, 16)), "uint8")
        scales = b.random.uniform(0.1, 0.3, (columns, blocks)) * rows**-0.5
        sizes = {"K": rows, "N": columns, "block_size": 32}
        return b.MatMulNBits(x, codes, scales, domain="com.microsoft", **sizes, **more)

    def head(self, x):
        return self.packed(x, self.llama.hidden, self.llama.vocabulary, name="head")

    def attention(self, x, layer, rotate, is_visible):
        b, llama = self.b, self.llama
        counts = (llama.heads, llama.kv_heads, llama.kv_heads)
        q, k, v = (self.packed(x, llama.hidden, count * llama.head) for count in counts)
        rates = 10_000.0 ** (-np.arange(0, llama.head, 2) / llama.head)
        angles = np.outer(np.arange(llama.limit), rates)
        tables = [np.cos(angles), np.sin(angles)]
        if llama.takes_positions:
            q, k = (
                b.RotaryEmbedding(each, "position_ids", *tables, domain="com.microsoft")
                for each in (q, k)
            )
            tables = []
        names = [f"{layer}.key", f"{layer}.value"]
        shape = ["batch", llama.kv_heads, "past", "width"]
        pasts = [b.input(f"past_key_values.{name}", shape) for name in names]
        lengths = (
            b.Sub(b.ReduceSum("attention_mask", [1]), 1),
            b.Gather(b.Shape("attention_mask"), 1),
        )
        mixed, *presents = b.GroupQueryAttention(
            *(q, k, v, *pasts, *(b.Cast(each, to=TensorProto.INT32) for each in lengths), *tables),
            domain="com.microsoft",
            outputs=3,
            num_heads=llama.heads,
            kv_num_heads=llama.kv_heads,
            do_rotary=int(bool(tables)),
        )
        self.outputs |= {x: f"present.{name}" for x, name in zip(presents, names, strict=True)}
        return self.packed(mixed, llama.hidden, llama.hidden)


def merged(model, other):
    """Put a decoder with a past, and one without, in the branches of an If."""
    graph = model.graph
    branches = {
        f"{side}_branch": helper.make_graph(each.node, side, [], each.output, each.initializer)
        for side, each in (("then", graph), ("else", other.graph))
    }
    choice = helper.make_node(
        "If", ["use_cache_branch"], [o.name for o in graph.output], **branches
    )
    del graph.node[:], graph.initializer[:]
    graph.node.append(choice)
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    return model


def greedy_by_onnxruntime(path, prompt, count, width=Llama().head):
    """Generate greedily in ONNX Runtime, with a cache of the exact length and no padding.

    `width` is that of a head, for an export that leaves it open.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]
    pasts = {each.name: each.shape for each in inputs if each.name.startswith("past")}
    feeds = {
        name: np.zeros([1, heads, 0, width if isinstance(own, str) else own], "float32")
        for name, (_, heads, _, own) in pasts.items()
    }
    tokens, fresh = list(prompt), len(prompt)
    for _ in range(count):
        feeds["input_ids"] = np.array([tokens[-fresh:]])
        feeds["position_ids"] = np.arange(len(tokens))[None, -fresh:]
        feeds["cache_position"] = feeds["position_ids"][0]
        feeds["attention_mask"] = np.ones([1, len(tokens)], "int64")
        feeds["use_cache_branch"] = np.array([len(tokens) > len(prompt)])
        logits, *caches = session.run(None, {each.name: feeds[each.name] for each in inputs})
        for name, cache in zip(outputs[1:], caches, strict=True):
            feeds[name.replace("present", "past_key_values")] = cache
        tokens, fresh = [*tokens, int(logits[0, -1].argmax())], 1
    return tokens[-count:]


def without_weights(path, folder):
    """Copy an export, with its large weights in a file that is absent."""
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 1024:
            tensor.ClearField("raw_data")
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="model.onnx_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"
