"""A small encoder-decoder, in the four files that optimum exports for T5 or Whisper."""

import json

import numpy as np
import onnxruntime
from llamas import Llama, _Graph, merged
from onnx import TensorProto, helper, numpy_helper
from rewrite_cases import Builder

LLAMA = Llama(layers=1, kv_heads=4, limit=400)
START, FEATURES, FRAMES = 7, 8, 12

_CACHES = ("0.encoder.key", "0.encoder.value")


class _Decoder(_Graph):
    def __init__(self, has_past, has_mask):
        super().__init__(LLAMA, has_past)
        self.has_mask = has_mask

    def cached(self, x, name):
        return super().cached(x, name.replace(".", ".decoder."))

    def feed_forward(self, x):
        """It attends to the encoder's states, in place of the usual layer."""
        b, hidden = self.b, LLAMA.hidden

        def heads(rows, matrix):
            split = b.Reshape(b.MatMul(rows, matrix), [0, 0, LLAMA.heads, LLAMA.head])
            return b.Transpose(split, perm=[0, 2, 1, 3])

        q, *matrices = (self.matrix(hidden, hidden) for _ in range(3))
        states = b.input("encoder_hidden_states", ["batch", "source", hidden])
        shape = ["batch", LLAMA.heads, "source", LLAMA.head]
        if self.has_past:
            k, v = (b.input(f"past_key_values.{name}", shape) for name in _CACHES)
        else:
            k, v = (heads(states, matrix) for matrix in matrices)
            self.outputs |= {each: f"present.{n}" for each, n in zip((k, v), _CACHES, strict=True)}
        scores = b.MatMul(heads(x, q), b.Transpose(k, perm=[0, 1, 3, 2]))
        if self.has_mask:
            mask = b.input("encoder_attention_mask", ["batch", "source"], "int64")
            is_used = b.Cast(b.Unsqueeze(mask, [1, 2]), to=TensorProto.BOOL)
            scores = b.Add(scores, b.Where(is_used, 0.0, -np.inf))
        mixed = b.Transpose(b.MatMul(b.Softmax(scores, axis=-1), v), perm=[0, 2, 1, 3])
        return b.Reshape(mixed, [0, 0, hidden])


def _encoder(is_text):
    b = Builder()
    if is_text:
        ids = b.input("input_ids", ["batch", "source"], "int64")
        mask = b.Cast(b.input("attention_mask", ["batch", "source"], "int64"), to=TensorProto.FLOAT)
        x = b.Mul(b.Gather(b.weight(LLAMA.vocabulary, LLAMA.hidden), ids), b.Unsqueeze(mask, [2]))
    else:
        features = b.Transpose(
            b.input("input_features", ["batch", FEATURES, FRAMES]), perm=[0, 2, 1]
        )
        x = b.MatMul(features, b.weight(FEATURES, LLAMA.hidden, scale=0.4))
    model, shape = b.model(x), ["batch", "source" if is_text else FRAMES, LLAMA.hidden]
    model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, shape))
    return model


def save_export(folder, *, is_text, is_merged):
    """Write the export. A merged one gives empty caches of the states later, as optimum's does."""
    first, later = (_Decoder(has_past, is_text).model() for has_past in (False, True))
    models = {"encoder_model": _encoder(is_text)}
    if is_merged:
        empty = numpy_helper.from_array(np.zeros((0, LLAMA.heads, 1, LLAMA.head), "float32"))
        for name in (f"present.{name}" for name in _CACHES):
            later.graph.node.append(helper.make_node("Constant", [], [name], value=empty))
            later.graph.output.add(name=name)
        models["decoder_model_merged"] = merged(later, first)
    else:
        models |= {"decoder_model": first, "decoder_with_past_model": later}
    for name, model in models.items():
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": START}))
    return folder


def greedy_without_a_cache(prompt, start, count, graphs=None):
    """Generate in ONNX Runtime, reading all the tokens anew at each step.

    `graphs` are an encoder and a decoder, by default the small ones.
    """
    is_text = isinstance(prompt, list)
    small = _encoder(is_text), _Decoder(False, is_text).model()
    graphs = graphs or [model.SerializeToString() for model in small]
    encoder, decoder = map(onnxruntime.InferenceSession, graphs)
    mask = np.ones((1, len(prompt)), "int64")
    source = (
        {"input_ids": [prompt], "attention_mask": mask}
        if is_text
        else {"input_features": prompt[None]}
    )
    known = {"encoder_hidden_states": encoder.run(None, source)[0], "encoder_attention_mask": mask}
    tokens = list(start)
    for _ in range(count):
        known["input_ids"], known["position_ids"] = [tokens], np.arange(len(tokens))[None]
        known["attention_mask"] = np.ones((1, len(tokens)), "int64")
        [logits] = decoder.run(["logits"], {x.name: known[x.name] for x in decoder.get_inputs()})
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[-count:]
