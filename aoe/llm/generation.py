"""Generates tokens greedily on a target, through the stages that `aoe llm-perf` times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from aoe.compiler.driver import compile_model
from aoe.errors import InputError, option_error
from aoe.frontend.importer import ModelSource, read_model
from aoe.kernels.ir.formats import Array
from aoe.llm.decoder import CACHE_ROWS, EMBEDDINGS, IDS, MASK, POSITIONS, Decoder, Step
from aoe.llm.grouped_attention import rotates_by_itself
from aoe.llm.stages import NEXT_LOGITS, Stages, stage_model
from aoe.options import TuningOption, changed, target_of
from aoe.runtime.model import CompiledModel

_OPTIONS = (
    *("soc_version", "ncore", "precision_mode", "modify_mixlist", "keep_dtype", "customize_dtypes"),
    *("op_precision_mode", "op_select_implmode", "optypelist_for_implmode", "fusion_switch_file"),
)


def generate(
    model: ModelSource, prompt: Sequence[int], count: int, options: TuningOption
) -> list[int]:
    """Return the `count` token ids that greedy decoding gives after `prompt`."""
    if unused := [name for name in changed(options) if name not in _OPTIONS]:
        message = f"generate does not take {unused[0]}. Its options are: {', '.join(_OPTIONS)}."
        raise option_error(unused[0], message)
    file = replace(read_model(model), dtypes=target_of(options).lowering.dtypes)
    stages = Stages.of(file, file)
    tokens = _checked(stages, prompt, count)
    prefill_step = Step(1, len(tokens), 0)

    @lru_cache(maxsize=1)
    def compiled(decoder: Decoder, step: Step) -> CompiledModel:
        stage = compile_model(stage_model(decoder, step), options)
        if step != prefill_step:  # Later steps round the same weights, and may be one a token.
            stage.drift_check.skip(stage.gear)
        return stage

    # Where the unused rows can be masked, one step with room for the answer serves every token.
    knows_positions = POSITIONS in stages.decode.inputs or rotates_by_itself(stages.decode)
    can_pad = MASK in stages.decode.inputs and knows_positions
    padded_step = stages.decode_step(1, len(tokens) + count - 2)
    decoder, step = stages.prefill, prefill_step
    caches: dict[str, Array] = {}
    for _ in range(count):
        stage = compiled(decoder, step)
        outputs = stage.run(_inputs(stage, decoder, step, tokens, caches))
        tokens.append(_greedy_token(outputs[NEXT_LOGITS]))
        caches = {past: outputs[present] for past, present in stages.decode.pairs().items()}
        decoder, step = stages.decode, padded_step if can_pad else Step(1, 1, len(tokens) - 1)
    return tokens[-count:]


def _checked(stages: Stages, prompt: Sequence[int], count: int) -> list[int]:
    if EMBEDDINGS in stages.decode.inputs:
        name = stages.decode.file.name
        raise InputError(f"{name} takes {EMBEDDINGS}. Export it with its table, to take {IDS}.")
    ids = np.asarray(prompt, object)
    if ids.ndim != 1 or not ids.size or not all(isinstance(x, int | np.integer) for x in ids):
        raise InputError(
            "The prompt is not a list of token ids. Give the tokenizer's, for one text."
        )
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"{count!r} tokens cannot be generated. Give a positive whole number.")
    size = stages.decode.vocabulary or 2**63
    if outside := [token for token in ids if not 0 <= token < size]:
        raise InputError(
            f"Token {outside[0]} is outside the vocabulary of {size:,}. Use the model's tokenizer."
        )
    stages.check_lengths(len(ids), count)
    return list(map(int, ids))


def _inputs(
    stage: CompiledModel,
    decoder: Decoder,
    step: Step,
    tokens: Sequence[int],
    caches: Mapping[str, Array],
) -> dict[str, Array]:
    """Return a stage's inputs for the newest tokens.

    The unused rows come first, as in a left-padded batch, so distances between tokens stay true.
    """
    rows = step.past + step.tokens
    known = {
        IDS: np.array(tokens[-step.tokens :]),
        MASK: np.arange(rows) >= rows - len(tokens),
        POSITIONS: np.arange(len(tokens) - step.tokens, len(tokens)),
        CACHE_ROWS: np.arange(step.past, rows),
    }
    inputs = {}
    for name, (shape, dtype) in stage.inputs.items():
        inputs[name] = np.zeros(shape, dtype)
        if name in caches:
            newest = (*[slice(None)] * decoder.cache_axis(name), slice(1 - len(tokens), None))
            inputs[name][newest] = caches[name][newest]
        else:
            inputs[name][...] = known.get(name, 0)
    return inputs


def _greedy_token(logits: Array) -> int:
    if np.isnan(logits).any() or np.isposinf(logits).any():
        raise InputError(
            "The logits are not finite, as a value overflowed float16. "
            "Give precision_mode='force_fp32', or 'allow_mix_precision_bf16' on a chip that has "
            "bfloat16, or keep_dtype for the layers at fault."
        )
    return int(logits.argmax())
