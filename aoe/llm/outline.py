"""What generating must know of a language model, as plain data that can be cached."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from aoe.errors import InputError
from aoe.frontend.importer import ModelFile, read_model
from aoe.frontend.importer.inputs import ModelInput, describe_shape, model_inputs
from aoe.kernels.ir.formats import Array
from aoe.llm import onnx_nodes
from aoe.llm.decoder import EMBEDDINGS, IDS, MASK, configured
from aoe.llm.exports import Export
from aoe.llm.stages import Lengths, Stages
from aoe.session.source import other_operators_of, weight_files_of


@dataclass(frozen=True)
class Graphs:
    """The graphs of an export, with their weights."""

    stages: Stages
    encoder: ModelFile | None

    @classmethod
    def read(cls, export: Export, dtypes: frozenset[str]) -> Graphs:
        decode = replace(read_model(export.decode), dtypes=dtypes)
        is_same = export.prefill is export.decode or export.prefill == export.decode
        prefill = decode if is_same else replace(read_model(export.prefill), dtypes=dtypes)
        stages = Stages.of(prefill, decode, may_have_encoder=True)
        if EMBEDDINGS in stages.decode.inputs:
            fix = f"Export it with its table, to take {IDS}."
            raise InputError(f"{decode.name} takes {EMBEDDINGS}. {fix}")
        if stages.prefill.has_encoder and export.encoder is None:
            raise InputError(
                f"{prefill.name} reads an encoder's states, and no encoder_model.onnx lies beside "
                "it. Give the encoder's file as `encoder`."
            )
        if export.encoder is not None and not stages.prefill.has_encoder:
            raise InputError(f"{prefill.name} reads no encoder's states. Drop `encoder`.")
        return cls(stages, None if export.encoder is None else read_model(export.encoder))


class Source(BaseModel):
    """An encoder's main input: token ids, or features such as a spectrogram."""

    model_config = ConfigDict(frozen=True)

    name: str
    dtype: str
    axes: tuple[int | str, ...]
    """Its sizes after the batch."""
    vocabulary: int | None
    mask_dtype: str | None
    """The type of the mask that goes with it, if the encoder takes one."""

    def inputs(self, prompt: Any) -> dict[str, Array]:
        """Return the encoder's inputs for one text or sound, or raise `InputError`."""
        if self.name == IDS:
            prompt = token_ids(prompt, self.vocabulary, "The prompt")
        try:
            array = np.array(prompt, self.dtype)  # A copy, since a stream reads it only later.
        except (TypeError, ValueError):
            array = np.empty(())
        array = array[None] if array.ndim == len(self.axes) else array
        wanted = (1, *self.axes)
        if array.ndim != len(wanted) or not all(
            size == own or (isinstance(own, str) and size)
            for size, own in zip(array.shape, wanted, strict=True)
        ):
            raise InputError(
                f"The prompt has shape {list(array.shape)}, but the encoder takes '{self.name}' as "
                f"{describe_shape(wanted)}. Give the output of the model's feature extractor."
            )
        if not np.isfinite(array).all():
            raise InputError("The prompt has a NaN or an infinity. Check the feature extractor.")
        mask = {MASK: np.ones(array.shape[:2], self.mask_dtype)} if self.mask_dtype else {}
        return {self.name: array} | mask


class Outline(BaseModel):
    """A model's limits, how its caches pass from step to step, and what else it is made from."""

    model_config = ConfigDict(frozen=True)

    lengths: Lengths
    vocabulary: int | None
    caches: dict[str, tuple[str, int]]
    """For each input that is a growing cache, the output that extends it, and along which axis."""
    first_caches: dict[str, str]
    """For each cache, the encoder's included, the prefill's output that first fills it."""
    source: Source | None
    start_token: int | None
    has_fixed_lengths: bool
    weight_files: list[str]
    other_operators: list[list[str]]

    @classmethod
    def of(cls, graphs: Graphs) -> Outline:
        prefill, decode = graphs.stages.prefill, graphs.stages.decode
        files = [prefill.file, decode.file, *filter(None, [graphs.encoder])]
        start = configured(decode.file).get("decoder_start_token_id")
        weights = (os.path.join(f.folder or "", n) for f in files for n in weight_files_of(f))
        return cls(
            lengths=graphs.stages.lengths,
            vocabulary=decode.vocabulary,
            caches={n: (present, decode.cache_axis(n)) for n, present in decode.pairs().items()},
            first_caches=graphs.stages.first_caches(),
            source=_source_of(graphs.encoder) if graphs.encoder else None,
            start_token=start if type(start) is int else None,
            has_fixed_lengths=bool(decode.fixed_past or prefill.fixed_tokens),
            weight_files=sorted(set(weights)),
            other_operators=[name for file in files for name in other_operators_of(file)],
        )


def token_ids(given: Any, vocabulary: int | None, role: str) -> list[int]:
    """Return some token ids as a list, or raise an `InputError` that starts with their `role`."""
    try:
        ids = np.asarray(given, object)
    except ValueError:
        ids = np.empty(0)
    if ids.ndim != 1 or not ids.size or not all(isinstance(x, int | np.integer) for x in ids):
        raise InputError(f"{role} is not a list of token ids. Give the tokenizer's, for one text.")
    size = vocabulary or 2**63
    if outside := [token for token in ids if not 0 <= token < size]:
        raise InputError(
            f"Token {outside[0]} is outside the vocabulary of {size:,}. Use the model's tokenizer."
        )
    return list(map(int, ids))


def _source_of(encoder: ModelFile) -> Source:
    inputs = {each.name: each for each in model_inputs(encoder.proto.graph)}
    mask: ModelInput | None = inputs.pop(MASK, None)
    main = next(iter(inputs.values()), None)
    if main is None or len(inputs) > 1 or len(main.dimensions or ()) < 2:
        raise InputError(
            f"{encoder.name} takes {', '.join(inputs) or 'no input'}, but an encoder takes one "
            f"batch of tokens or features, and perhaps {MASK}. Export it with optimum."
        )
    weights = {tensor.name: tensor for tensor in encoder.weights}
    table = onnx_nodes.find_embedding(encoder.proto.graph.node, IDS, weights)
    return Source(
        name=main.name,
        dtype=main.dtype,
        axes=tuple(main.dimensions or ())[1:],
        vocabulary=weights[table.input[0]].dims[0] if table else None,
        mask_dtype=mask.dtype if mask else None,
    )
