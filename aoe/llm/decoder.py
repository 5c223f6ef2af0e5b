"""Identifies the inputs and outputs of a decoder, as Hugging Face's ONNX export writes it."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, describe_shape, model_inputs
from aoe.frontend.importer.translation import outline_of
from aoe.frontend.subgraphs import names_read
from aoe.kernels.ir.formats import BFLOAT16, Shape
from aoe.llm import onnx_nodes
from aoe.llm.settings import config_paths
from aoe.options.side_files.text import reading

IDS, EMBEDDINGS, MASK = "input_ids", "inputs_embeds", "attention_mask"
POSITIONS, CACHE_ROWS = "position_ids", "cache_position"
STATES, ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
BRANCH = "use_cache_branch"
LOGITS_KEPT = ("num_logits_to_keep", "logits_to_keep")

_BY_TOKEN = (IDS, EMBEDDINGS, POSITIONS, CACHE_ROWS, "token_type_ids")
_LIMIT_KEYS = (
    *("max_target_positions", "max_position_embeddings", "n_positions"),
    *("max_seq_len", "max_sequence_length"),
)
_OF_THE_ENCODER = ".encoder."
"""What marks a cache of the encoder's states, which the prefill fills and no step extends."""
_EXPORT = "Export it with `optimum-cli export onnx --task text-generation-with-past`."


class Step(NamedTuple):
    """The sizes of one inference: `tokens` new ones a sequence, after `past` rows of cache."""

    batch: int
    tokens: int
    past: int
    source: int = 0
    """The length of the encoder's states, if there is an encoder."""


class Limit(NamedTuple):
    """The maximum length of a sequence, and where that figure comes from."""

    tokens: int
    source: str


class Decoder:
    """The graph of one stage. A merged export has two, of which `with_past` picks one."""

    def __init__(self, file: ModelFile, *, with_past: bool, may_have_encoder: bool = False) -> None:
        self.file, outline = file, outline_of(file).proto
        self.opsets = outline.opset_import
        self.inputs = {each.name: each for each in model_inputs(file.proto.graph)}
        self.outputs = [info.name for info in file.proto.graph.output]
        self.logits = "logits" if "logits" in self.outputs else self.outputs[0]
        pasts = [name for name in self.inputs if name.startswith("past")]
        others = [name for name in self.outputs if name != self.logits]
        presents = [name for name in others if name.startswith("present")] or others
        self.pasts = [name for name in pasts if _OF_THE_ENCODER not in name]
        self.presents = [name for name in presents if _OF_THE_ENCODER not in name]
        self.encoder_pasts = [name for name in pasts if _OF_THE_ENCODER in name]
        self.encoder_presents = [name for name in presents if _OF_THE_ENCODER in name]
        self._context = {STATES, ENCODER_MASK, *self.encoder_pasts} if may_have_encoder else set()
        self.has_encoder = STATES in self.inputs
        self._check(with_past)
        nodes, weights = onnx_nodes.inline_branch(outline.graph.node, BRANCH, with_past)
        self.nodes = onnx_nodes.deduplicated(nodes, self.outputs)
        self.weights = {tensor.name: tensor for tensor in (*file.weights, *weights)}
        self.embedding_node = onnx_nodes.find_embedding(self.nodes, IDS, self.weights)
        self._head_widths = onnx_nodes.head_widths(self.nodes, self.weights)

    @property
    def tokens(self) -> ModelInput:
        return self.inputs.get(IDS) or self.inputs[EMBEDDINGS]

    @cached_property
    def used_inputs(self) -> dict[str, ModelInput]:
        """The inputs, less those of the encoder's that this stage does not read."""
        unread = self._context - {name for node in self.nodes for name in names_read(node)}
        return {name: each for name, each in self.inputs.items() if name not in unread}

    def setting(self, name: str, step: Step) -> onnx.TensorProto:
        """Return the value at a step of the input that picks a branch, or counts the logits."""
        each, value = self.inputs[name], step.past > 0 if name == BRANCH else 1
        dims = [1] * len(each.dimensions or ())
        return onnx.helper.make_tensor(name, each.type.tensor_type.elem_type, dims, [value])

    @property
    def fixed_tokens(self) -> int | None:
        """The number of tokens in an inference, if the export fixes it."""
        return _fixed(self.tokens, 1)

    @cached_property
    def fixed_past(self) -> int | None:
        """The number of rows in the key-value cache, if the export fixes it."""
        if not self.pasts:
            return None
        return _fixed(self.inputs[self.pasts[0]], self.cache_axis(self.pasts[0]))

    @property
    def vocabulary(self) -> int | None:
        if self.embedding_node:
            return int(self.weights[self.embedding_node.input[0]].dims[0])
        return _fixed(self._declared_logits, -1)

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes that the graph states, and on which both stages of one model must agree."""
        table = self.embedding_node and self.weights[self.embedding_node.input[0]]
        sizes = {
            "vocabulary": _fixed(self._declared_logits, -1),
            "embedding width": table.dims[1] if table else None,
        }
        if EMBEDDINGS in self.inputs:
            sizes["embedding width"] = _fixed(self.inputs[EMBEDDINGS], -1)
        return {name: size for name, size in sizes.items() if size}

    @property
    def has_token_axis(self) -> bool:
        """Whether the logits have an axis of tokens, and so cover every token."""
        return len(self._declared_logits.dimensions or ()) != 2

    @property
    def _declared_logits(self) -> ModelInput:
        info = self.file.proto.graph.output[self.outputs.index(self.logits)]
        return ModelInput(info.name, info.type)

    @property
    def embedding_width(self) -> int:
        if (width := _fixed(self.inputs[EMBEDDINGS], -1)) is None:
            raise InputError(f"{self.file.name} leaves the width of {EMBEDDINGS} open. Fix it.")
        return width

    def cache_axis(self, name: str) -> int:
        """Return the axis along which a cache input grows."""
        axes = self.inputs[name].dimensions or ()
        open_axes = [axis for axis, size in enumerate(axes) if axis and isinstance(size, str)]
        return open_axes[0] if open_axes else len(axes) - 2

    def pairs(self) -> dict[str, str]:
        """Map each input that is a cache to the output that extends it."""
        return paired(self.pasts, self.presents)

    def shape_of(self, name: str, step: Step) -> Shape:
        """Return an input's shape at a step, or raise if the export fixes another."""
        axes = self.inputs[name].dimensions or ()
        if name in self.pasts:
            sizes = {0: step.batch, self.cache_axis(name): step.past}
            if name in self._head_widths:
                sizes[len(axes) - 1] = self._head_widths[name]
        elif name in self.encoder_pasts:
            sizes = {0: step.batch, self.cache_axis(name): step.source}
        elif name in (STATES, ENCODER_MASK):
            sizes = {0: step.batch, 1: step.source}
        elif name == MASK:
            sizes = {0: step.batch, 1: step.past + step.tokens}
        elif name == EMBEDDINGS:
            sizes = {0: step.batch, 1: step.tokens}
        else:
            sizes = {len(axes) - 2: step.batch, len(axes) - 1: step.tokens}
        shape = tuple(sizes.get(axis, size) for axis, size in enumerate(axes))
        for own, size in zip(axes, shape, strict=True):
            if isinstance(size, str) or (isinstance(own, int) and own != size):
                raise InputError(
                    f"{self.file.name} has '{name}' as {describe_shape(axes)}, and this request "
                    f"needs {describe_shape(shape)}. Change the batch, or export it with dynamic "
                    "axes for just the batch and the sequence."
                )
        return tuple(map(int, shape))

    @cached_property
    def limit(self) -> Limit | None:
        """The tightest limit on the length of a sequence, if any is known."""
        limits = [_configured_limit(self.file)]
        if table := onnx_nodes.find_embedding(self.nodes, POSITIONS, self.weights):
            limits.append(Limit(self.weights[table.input[0]].dims[0], "its table of positions"))
        for name in onnx_nodes.rotary_tables(self.nodes) & self.weights.keys():
            limits.append(Limit(self.weights[name].dims[0], "its table of rotary angles"))
        if self.fixed_past:
            limits.append(Limit(self.fixed_past + 1, "the fixed size of its cache"))
        return min(filter(None, limits), default=None)

    def _check(self, with_past: bool) -> None:
        name = self.file.name
        if IDS not in self.inputs and EMBEDDINGS not in self.inputs:
            raise InputError(
                f"{name} is not a decoder: it takes neither {IDS} nor {EMBEDDINGS}. {_EXPORT}"
            )
        known = {*_BY_TOKEN, MASK, BRANCH, *LOGITS_KEPT, *self.pasts, *self._context}
        kind = "" if self._context else "decoder-only "
        if unknown := [each for each in self.inputs if each not in known]:
            raise InputError(
                f"{name} takes '{unknown[0]}', which is no input of a {kind}language model. "
                f"{_EXPORT}"
            )
        for each in self.inputs.values():
            if each.dtype not in self.file.dtypes:
                other = ", or name a chip such as Ascend910B4" if each.dtype == BFLOAT16 else ""
                raise InputError(
                    f"{name} takes '{each.name}' as {each.dtype}, which the chip does not have. "
                    f"Export it with `--dtype fp16` or in float32{other}."
                )
            rank, is_table = len(each.dimensions or ()), each.name in (*self.pasts, MASK)
            if (is_table or each is self.tokens) and (rank < 2 or (each.name == MASK and rank > 2)):
                shape = describe_shape(each.dimensions)
                raise InputError(f"{name} has '{each.name}' in shape {shape}. {_EXPORT}")
        if with_past and not self.pasts:
            raise InputError(f"{name} takes no key-value cache, so it cannot decode. {_EXPORT}")
        if not self.presents or len(self.pasts) not in (0, len(self.presents)):
            raise InputError(
                f"{name} takes {len(self.pasts)} cache tensor(s), and gives {len(self.presents)}. "
                f"{_EXPORT}"
            )


def paired(pasts: Sequence[str], presents: Sequence[str]) -> dict[str, str]:
    """Map caches that are inputs to the outputs that fill them: by name, or else in order."""
    by_suffix = {_suffix(name): name for name in presents}
    if all(_suffix(name) in by_suffix for name in pasts):
        return {name: by_suffix[_suffix(name)] for name in pasts}
    return dict(zip(pasts, presents, strict=True))


def _fixed(tensor: ModelInput, axis: int) -> int | None:
    size = tensor.dimensions[axis] if tensor.dimensions else None
    return size if isinstance(size, int) else None


def _suffix(name: str) -> str:
    """Return a name from its first digit on: `3.key` for `present.3.key` and for its past."""
    return re.sub(r"^\D*", "", name)


def configured(file: ModelFile) -> dict[str, Any]:
    """Return the settings in a model's `config.json`, which may be absent."""
    paths = config_paths(file.folder) if file.folder else []
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return {}
    try:
        with reading("the model's config", str(path), "Copy it again.") as text:
            config = json.loads(text)
        return {**config, **(config.get("text_config") or {})}
    except (InputError, ValueError, TypeError) as error:
        _warn_of_no_limit(path, error)
        return {}


def _configured_limit(file: ModelFile) -> Limit | None:
    settings = configured(file)
    if "relative_attention_num_buckets" in settings:
        return None  # Positions are relative, and `n_positions` only tells of the training.
    key = next((key for key in _LIMIT_KEYS if settings.get(key) is not None), None)
    try:
        tokens = int(settings[key]) if key else 0
    except (ValueError, TypeError, OverflowError) as error:
        _warn_of_no_limit("config.json", error)
        return None
    return Limit(tokens, f"{key} in config.json") if tokens > 0 else None


def _warn_of_no_limit(path: object, error: Exception) -> None:
    cause = str(error).rstrip(".")
    logging.getLogger("aoe").warning("No limit can be read from %s: %s.", path, cause)
