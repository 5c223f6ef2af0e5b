"""Generates through stages whose lengths are open, with a cache that grows in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from aoe.kernels.ir.formats import Array, aligned_array
from aoe.llm.decoder import ENCODER_MASK, IDS, STATES
from aoe.llm.outline import Outline
from aoe.llm.stages import NEXT_LOGITS
from aoe.runtime.model import CompiledModel, TensorInfo
from aoe.runtime.native import NativeExecutor

SPARE_ROWS = 256
"""The room that a cache is first given for an answer. It doubles when that is used up."""


class OpenSteps:
    """Runs what `compile_stages` gave. Each request has its own cache, so threads may share it."""

    def __init__(self, model: CompiledModel, outline: Outline) -> None:
        self._outline, self._gears = outline, model.gears
        self._decode, self._prefill = map(_Stage, model.gears[-2:])

    def encode(self, inputs: Mapping[str, Array]) -> Array:
        states: Array = next(iter(self._gears[0].run(inputs).values()))
        return states

    def logits(self, tokens: Sequence[int], count: int, states: Array | None) -> Iterator[Array]:
        """Yield each next token's logits. The caller then appends its choice to `tokens`."""
        outline, last = self._outline, len(tokens) + count - 1
        inputs = self._prefill.first_inputs(tokens, states)
        outputs = self._prefill.executor.run(inputs)
        yield outputs[NEXT_LOGITS]
        inputs = self._decode.first_inputs(tokens[-1:], states)
        filled = {past: outputs[present] for past, present in outline.first_caches.items()}
        inputs |= {past: filled[past] for past in filled.keys() & self._decode.inputs.keys()}
        del outputs, filled
        buffers, room = {}, 0
        for _ in range(count - 1):
            if (rows := len(tokens)) > room:
                room = min(last, max(2 * room, rows + SPARE_ROWS))
                for past, (_, axis) in outline.caches.items():
                    buffers[past], inputs[past] = _with_room(inputs[past], axis, room)
            inputs[IDS][...] = tokens[-1]
            into = {
                new: buffers[n][_first(rows, axis)] for n, (new, axis) in outline.caches.items()
            }
            yield self._decode.executor.run_into(inputs, into)[NEXT_LOGITS]
            inputs |= {past: into[present] for past, (present, _) in outline.caches.items()}


class _Stage:
    def __init__(self, model: CompiledModel) -> None:
        executor = model.executor
        assert isinstance(executor, NativeExecutor)
        self.executor = executor
        self.inputs: Mapping[str, TensorInfo] = model.inputs

    def first_inputs(self, tokens: Sequence[int], states: Array | None) -> dict[str, Array]:
        """Return the inputs that are no caches."""
        known = {IDS: np.array([tokens]), "token_type_ids": np.zeros((1, len(tokens)))}
        if states is not None:
            known |= {STATES: states, ENCODER_MASK: np.ones(states.shape[:2])}
        return {
            n: np.asarray(x, self.inputs[n].dtype) for n, x in known.items() if n in self.inputs
        }


def _with_room(cache: Array, axis: int, rows: int) -> tuple[Array, Array]:
    """Return a buffer of this many rows, and its first ones, which are a copy of the cache."""
    buffer = aligned_array((*cache.shape[:axis], rows, *cache.shape[axis + 1 :]), cache.dtype.name)
    used = buffer[_first(cache.shape[axis], axis)]
    used[...] = cache
    return buffer, used


def _first(rows: int, axis: int) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(rows),)
