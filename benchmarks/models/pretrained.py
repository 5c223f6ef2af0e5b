"""Models with their published weights, from Hugging Face, at batch 1.

MobileNetV2 alone has seeded weights. MiniLM is published as ONNX, and keeps its open axes.
"""

from functools import partial

import huggingface_hub
import numpy as np
import onnx
import timm
import torch
import transformers
from torch import nn

from models.conversion import Exported, Exporter, capture, random_image
from models.weights import calibrate_batch_norms, randomize_vectors

_TOKENS = 128
WORD_IDS = (1000, 20_000)
"""A range that holds no special token in any of the vocabularies."""
PLAIN_FLOAT32 = {"attn_implementation": "eager", "dtype": torch.float32}


class OneField(nn.Module):
    """Wrap a transformers model so that it returns one field of its result."""

    def __init__(self, model: nn.Module, field: str) -> None:
        super().__init__()
        self.model, self.field = model, field

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[self.field]


class _NextToken(nn.Module):
    """Wrap a decoder so that its KV cache is plain tensors: keys, then values, for each layer."""

    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, token: torch.Tensor, *past: torch.Tensor) -> list[torch.Tensor]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        outputs = [self.decoder(token, past_key_values=cache).logits]
        for layer in cache.layers:
            outputs += [layer.keys, layer.values]
        return outputs


def _resnet(checkpoint: str) -> Exported:
    return capture(timm.create_model(checkpoint, pretrained=True), random_image(), ["logits"])


def _mobilenetv2() -> Exported:
    module, inputs = timm.create_model("mobilenetv2_100"), random_image()
    randomize_vectors(module)
    calibrate_batch_norms(module, inputs)
    return capture(module, inputs, ["logits"])


def _vit() -> Exported:
    vit = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", **PLAIN_FLOAT32
    )
    return capture(OneField(vit, "logits"), random_image(), ["logits"])


def _bert() -> Exported:
    bert = transformers.AutoModel.from_pretrained(
        "google-bert/bert-base-uncased", add_pooling_layer=False, **PLAIN_FLOAT32
    )
    tokens, output = torch.randint(*WORD_IDS, (1, _TOKENS)), "last_hidden_state"
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return capture(OneField(bert, output), inputs, [output])


def _smollm2_decode() -> Exported:
    """Export the step that reads the last of `_TOKENS` tokens, with the others in the cache."""
    decoder = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", **PLAIN_FLOAT32
    )
    heads, head_width = decoder.config.num_key_value_heads, decoder.config.head_dim
    inputs, outputs = {"input_ids": torch.randint(*WORD_IDS, (1, 1))}, ["logits"]
    for layer in range(decoder.config.num_hidden_layers):
        for tensor in (f"k_{layer}", f"v_{layer}"):
            inputs[f"past_{tensor}"] = torch.randn(1, heads, _TOKENS - 1, head_width)
            outputs.append(f"new_{tensor}")
    return capture(_NextToken(decoder), inputs, outputs)


def _minilm() -> Exported:
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokens = np.random.default_rng(0).integers(*WORD_IDS, (1, _TOKENS))
    inputs = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    return Exported(onnx.load(path), inputs)


EXPORTERS: dict[str, Exporter] = {
    "bert_base": _bert,
    "minilm_open": _minilm,
    "mobilenetv2": _mobilenetv2,
    "resnet18": partial(_resnet, "resnet18.a1_in1k"),
    "resnet50": partial(_resnet, "resnet50.a1_in1k"),
    "smollm2_decode": _smollm2_decode,
    "vit_b16": _vit,
}
