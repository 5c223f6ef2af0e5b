"""Turns a decoder's prefill and decode steps into models with fixed shapes.

They are then tuned, costed and compiled like any other model.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from aoe.errors import InputError, option_error
from aoe.frontend.importer import ModelFile
from aoe.kernels.ir.counting import round_up
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.llm import onnx_nodes
from aoe.llm.decoder import BRANCH, EMBEDDINGS, IDS, LOGITS_KEPT, Decoder, Limit, Step, paired
from aoe.llm.grouped_attention import appending
from aoe.llm.host_table import HostTable

NEXT_LOGITS = "aoe/next_logits"


@dataclass(frozen=True)
class Lengths:
    """How long a request to the model of this name may be."""

    name: str
    fixed_prompt: int | None
    limit: Limit | None

    def check(self, prompt: int, answer: int) -> None:
        """Raise `InputError` if a prompt and its answer are too long for the model.

        The answer's last token is never fed back, so it needs no room.
        """
        name, fixed, limit = self.name, self.fixed_prompt, self.limit
        if fixed and prompt > fixed:
            raise InputError(
                f"A prompt of {prompt:,} tokens is longer than the {fixed:,} that {name} was "
                "exported for. Shorten it, or give a prefill graph with a dynamic sequence axis."
            )
        if limit is None or prompt + answer - 1 <= limit.tokens:
            return
        beyond = f"longer than {name}'s limit of {limit.tokens:,} ({limit.source})"
        if prompt > limit.tokens:
            raise InputError(f"A prompt of {prompt:,} tokens is {beyond}. Shorten it.")
        raise InputError(
            f"A prompt of {prompt:,} tokens with {answer:,} new ones is {beyond}. "
            f"Shorten it, or ask for at most {limit.tokens - prompt + 1:,}."
        )


@dataclass(frozen=True)
class Stages:
    """A language model's two graphs: one reads the prompt, and one gives each later token."""

    prefill: Decoder
    decode: Decoder

    @classmethod
    def of(cls, prefill: ModelFile, decode: ModelFile, *, may_have_encoder: bool = False) -> Stages:
        """Return the stages of two files, which may be one, after checking that they agree."""
        stage = partial(Decoder, may_have_encoder=may_have_encoder)
        second = stage(decode, with_past=True)
        is_same = prefill is decode and BRANCH not in second.inputs
        first = second if is_same else stage(prefill, with_past=False)
        if first.fixed_past:
            raise InputError(
                f"{prefill.name} needs a cache of {first.fixed_past} tokens, so it cannot read a "
                "prompt. Give a prefill graph that takes no cache, or an empty one."
            )
        if second.fixed_tokens not in (None, 1):
            raise InputError(
                f"{decode.name} takes {second.fixed_tokens} tokens at a time, so it cannot decode. "
                "Give a decode graph that takes one."
            )
        if len(first.presents) != len(second.pasts):
            raise InputError(
                f"{prefill.name} gives {len(first.presents)} cache tensor(s), but {decode.name} "
                f"takes {len(second.pasts)}. Give two graphs of one model."
            )
        if len(first.encoder_presents) != len(second.encoder_pasts):
            raise InputError(
                f"{decode.name} takes caches of an encoder's states, which {prefill.name} does not "
                "give. Give the merged decoder, or the folder of the export."
            )
        for name, size in first.sizes.items():
            if (other := second.sizes.get(name, size)) != size:
                raise InputError(
                    f"The {name} is {size:,} in the prefill graph, but {other:,} in the decode "
                    "graph. Give two graphs of one model."
                )
        return cls(first, second)

    @property
    def lengths(self) -> Lengths:
        limit = min(filter(None, (self.prefill.limit, self.decode.limit)), default=None)
        return Lengths(self.prefill.file.name, self.prefill.fixed_tokens, limit)

    def first_caches(self) -> dict[str, str]:
        """Map each of the decode's caches, the encoder's included, to the prefill's output."""
        own = paired(self.decode.pasts, self.prefill.presents)
        return own | paired(self.decode.encoder_pasts, self.prefill.encoder_presents)

    def prefill_step(self, batch: int, prompt: int) -> Step:
        return Step(batch, self.prefill.fixed_tokens or prompt, 0)

    def decode_step(self, batch: int, context: int) -> Step:
        """Return the decode step that follows `context` tokens.

        The cache grows by whole blocks, as the cube reads it.
        """
        rows, limit = round_up(context + 1, FRACTAL_ROWS), self.decode.limit
        rows = min(rows, limit.tokens) if limit else rows
        return Step(batch, 1, self.decode.fixed_past or rows - 1)


def stage_model(decoder: Decoder, step: Step, host_table: HostTable | None = None) -> ModelFile:
    """Return a fixed-shape model of one step, which gives only the last token's logits.

    With `host_table`, it takes rows of that table in place of token ids.
    """
    nodes, inputs, constants = appending(decoder, step), [], []
    for name, each in decoder.used_inputs.items():
        element = each.type.tensor_type.elem_type
        if name in (BRANCH, *LOGITS_KEPT):
            constants.append(decoder.setting(name, step))
        elif 0 in (shape := decoder.shape_of(name, step)):
            constants.append(helper.make_tensor(name, element, shape, []))
        elif name == IDS and host_table and EMBEDDINGS not in decoder.inputs:
            # Other nodes still ask for its shape.
            constants.append(numpy_helper.from_array(np.zeros(shape, each.dtype), name))
            inputs.append(_take_embeddings(decoder, nodes, [*shape, host_table.width], host_table))
        else:
            inputs.append(helper.make_tensor_value_info(name, element, shape))
    return stage_file(decoder, step, nodes, inputs, constants)


def stage_file(
    decoder: Decoder,
    step: Step,
    nodes: list[onnx.NodeProto],
    inputs: list[onnx.ValueInfoProto],
    constants: list[onnx.TensorProto],
) -> ModelFile:
    """Return the model of a step's nodes, which gives the last token's logits and the caches."""
    constants.append(_keep_last_token(decoder, nodes, step.tokens))
    names = [NEXT_LOGITS, *decoder.presents, *(() if step.past else decoder.encoder_presents)]
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    graph = helper.make_graph(nodes, "stage", inputs, outputs, constants)
    return replace(
        decoder.file,
        proto=helper.make_model(graph, opset_imports=decoder.opsets),
        borrowed_weights=list(decoder.weights.values()),
        caches=tuple(decoder.presents),
        exact_nodes=onnx_nodes.rotary_angle_nodes(decoder.nodes, decoder.tokens.name),
    )


def _take_embeddings(
    decoder: Decoder, nodes: list[onnx.NodeProto], shape: list[int], table: HostTable
) -> onnx.ValueInfoProto:
    """Replace the embedding lookup in `nodes` by a new input, and return that input."""
    if (embedding_node := decoder.embedding_node) is None:
        raise option_error("embedding", f"{decoder.file.name} has no table to replace. Drop it.")
    position = next(at for at, node in enumerate(nodes) if node is embedding_node)
    nodes[position] = helper.make_node(
        "Identity", [EMBEDDINGS], embedding_node.output, embedding_node.name
    )
    return helper.make_tensor_value_info(EMBEDDINGS, table.element_type, shape)


def _keep_last_token(
    decoder: Decoder, nodes: list[onnx.NodeProto], tokens: int
) -> onnx.TensorProto:
    """Edit `nodes` to give only the last token's logits, and return the index constant.

    The token is picked before the LM head if there is one, which spares it all the other tokens.
    """
    index = numpy_helper.from_array(np.array([-1], np.int64), "aoe/last_token")

    def cut(source: str, result: str) -> onnx.NodeProto:
        return helper.make_node("Gather", [source, index.name], [result], "last_token", axis=1)

    last = helper.make_node("Identity", [decoder.logits], [NEXT_LOGITS])
    if tokens > 1 and decoder.has_token_axis:
        if (head := onnx_nodes.find_lm_head(nodes, decoder.logits, decoder.weights)) is None:
            last = cut(decoder.logits, NEXT_LOGITS)
        else:
            matmul = copy(nodes[head])
            matmul.input[0] = "aoe/last_state"
            nodes[head : head + 1] = [cut(nodes[head].input[0], matmul.input[0]), matmul]
    nodes.append(last)
    return index
