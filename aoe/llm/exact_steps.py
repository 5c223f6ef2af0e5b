"""Generates through models of exact shapes: the stages that `aoe llm-perf` times."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from aoe.compiler.driver import compile_model
from aoe.kernels.ir.formats import Array, Shape
from aoe.llm.decoder import CACHE_ROWS, ENCODER_MASK, IDS, MASK, POSITIONS, STATES, Decoder, Step
from aoe.llm.grouped_attention import rotates_by_itself
from aoe.llm.outline import Graphs, Outline
from aoe.llm.stages import NEXT_LOGITS, stage_model
from aoe.options import TuningOption
from aoe.runtime.model import CompiledModel

_KEPT_STAGES = 2
"""A prefill and a decode step, each of which holds the weights."""


class ExactSteps:
    """Compiles each step's shapes as they come, and keeps the last few."""

    def __init__(self, graphs: Graphs, outline: Outline, options: TuningOption) -> None:
        self._stages, self._outline = graphs.stages, outline

        @lru_cache(_KEPT_STAGES)
        def stage(decoder: Decoder, step: Step) -> CompiledModel:
            return compile_model(stage_model(decoder, step), options)

        @lru_cache(1)
        def encoder(*shapes: tuple[str, Shape]) -> CompiledModel:
            assert graphs.encoder is not None
            shaped = options.model_copy(update={"input_shape": dict(shapes)})
            return compile_model(graphs.encoder, shaped)

        self._stage, self._encoder = stage, encoder

    def encode(self, inputs: Mapping[str, Array]) -> Array:
        model = self._encoder(*((name, array.shape) for name, array in inputs.items()))
        states: Array = next(iter(model.run(inputs).values()))
        return states

    def logits(self, tokens: Sequence[int], count: int, states: Array | None) -> Iterator[Array]:
        """Yield each next token's logits. The caller then appends its choice to `tokens`."""
        stages, source = self._stages, 0 if states is None else states.shape[1]
        # Where the unused rows can be masked, one step with room for the answer serves every token.
        knows_positions = POSITIONS in stages.decode.inputs or rotates_by_itself(stages.decode)
        can_pad = MASK in stages.decode.inputs and knows_positions
        padded_step = stages.decode_step(1, len(tokens) + count - 2)._replace(source=source)
        decoder, step = stages.prefill, Step(1, len(tokens), 0, source)
        kept, filled = {} if states is None else {STATES: states}, self._outline.first_caches
        for _ in range(count):
            stage = self._stage(decoder, step)
            outputs = stage.run(_inputs(stage, decoder, step, tokens, kept))
            yield outputs[NEXT_LOGITS]
            kept |= {past: outputs[present] for past, present in filled.items()}
            decoder, filled = stages.decode, stages.decode.pairs()
            step = padded_step if can_pad else Step(1, 1, len(tokens) - 1, source)


def _inputs(
    stage: CompiledModel,
    decoder: Decoder,
    step: Step,
    tokens: Sequence[int],
    kept: Mapping[str, Array],
) -> dict[str, Array]:
    """Return a stage's inputs for the newest tokens. `kept` has the caches and the states.

    The unused rows come first, as in a left-padded batch, so distances between tokens stay true.
    """
    rows = step.past + step.tokens
    known = {
        IDS: np.array(tokens[-step.tokens :]),
        MASK: np.arange(rows) >= rows - len(tokens),
        POSITIONS: np.arange(len(tokens) - step.tokens, len(tokens)),
        CACHE_ROWS: np.arange(step.past, rows),
        ENCODER_MASK: np.array(1),
        **kept,
    }
    inputs = {}
    for name, (shape, dtype) in stage.inputs.items():
        inputs[name] = np.zeros(shape, dtype)
        if name in decoder.pasts:
            newest = (*[slice(None)] * decoder.cache_axis(name), slice(1 - len(tokens), None))
            inputs[name][newest] = kept[name][newest]
        else:
            inputs[name][...] = known.get(name, 0)
    return inputs
