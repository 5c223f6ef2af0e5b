"""Generates tokens greedily, with a language model that is loaded once for many requests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from aoe.errors import InputError, option_error
from aoe.frontend.importer import ModelSource
from aoe.kernels.ir.formats import Array
from aoe.llm.exact_steps import ExactSteps
from aoe.llm.exports import find_export
from aoe.llm.open_steps import OpenSteps
from aoe.llm.outline import token_ids
from aoe.llm.stored_stages import StoredStages
from aoe.options import TuningOption, changed, merged_for_compiling

_OPTIONS = (
    *("soc_version", "ncore", "precision_mode", "modify_mixlist", "keep_dtype", "customize_dtypes"),
    *("op_precision_mode", "op_select_implmode", "optypelist_for_implmode", "fusion_switch_file"),
)


class Generator:
    """A language model that is ready to answer any number of prompts, from any threads.

    `model` is a decoder's file, or the folder of an export. An encoder is found beside its
    decoder, unless `encoder` names it. The options are those of `aoe.generate`.
    """

    def __init__(
        self,
        model: ModelSource,
        options: TuningOption | None = None,
        *,
        encoder: ModelSource | None = None,
        **fields: Any,
    ) -> None:
        options = merged_for_compiling(options, fields)
        if unused := [name for name in changed(options) if name not in _OPTIONS]:
            message = f"generate does not take {unused[0]}. Its options are: {', '.join(_OPTIONS)}."
            raise option_error(unused[0], message)
        self._stored = stored = StoredStages(find_export(model, encoder), options)
        self._outline = outline = stored.outline
        stages = stored.compiled()
        self._steps = (
            OpenSteps(stages, outline) if stages else ExactSteps(stored.graphs, outline, options)
        )
        stored.forget_graphs()

    def generate(
        self,
        prompt: Any,
        count: int,
        *,
        start: Sequence[int] | None = None,
        stop: Iterable[int] = (),
    ) -> list[int]:
        """Return the `count` likeliest token ids, or fewer if the last is one of `stop`.

        With an encoder, that reads the prompt, and the answer follows the tokens of `start`.
        """
        return list(self.stream(prompt, count, start=start, stop=stop))

    def stream(
        self,
        prompt: Any,
        count: int,
        *,
        start: Sequence[int] | None = None,
        stop: Iterable[int] = (),
    ) -> Iterator[int]:
        """Give the tokens that `generate` would, each as soon as it is known."""
        outline = self._outline
        if outline.source is None and start is not None:
            raise InputError("start is for a model with an encoder. Add its tokens to the prompt.")
        inputs = outline.source and outline.source.inputs(prompt)
        tokens = (
            self._start(start) if inputs else token_ids(prompt, outline.vocabulary, "The prompt")
        )
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"{count!r} tokens cannot be generated. Give a positive whole number.")
        count = int(count)  # Sums of numpy's small integers would wrap.
        listed = list(stop) if np.iterable(stop) else [stop]
        ends = set(token_ids(listed, outline.vocabulary, "stop") if listed else ())
        outline.lengths.check(len(tokens), count)

        def answer() -> Iterator[int]:
            states = self._steps.encode(inputs) if inputs else None
            for logits in self._steps.logits(tokens, count, states):
                tokens.append(_greedy_token(logits))
                yield tokens[-1]
                if tokens[-1] in ends:
                    return

        return answer()

    def _start(self, given: Sequence[int] | None) -> list[int]:
        if given is None and self._outline.start_token is None:
            raise InputError(
                "No config.json beside the decoder has decoder_start_token_id. Give `start`."
            )
        tokens = [self._outline.start_token] if given is None else given
        return token_ids(tokens, self._outline.vocabulary, "start")

    def _serves(self, model: ModelSource, options: TuningOption) -> bool:
        """Return whether a new generator for these would be the same as this one."""
        stored = self._stored
        is_alike = (options, find_export(model, None)) == (stored.options, stored.export)
        return is_alike and stored.is_current()


_last: list[Generator] = []


def generator_for(model: ModelSource, options: TuningOption) -> Generator:
    """Return the last call's generator if nothing has changed since, or else a new one."""
    generator = next((each for each in _last[:] if each._serves(model, options)), None)
    if generator is None:
        _last.clear()  # Two models may not fit in memory.
        generator = Generator(model, options)
        _last[:] = [generator] if generator._stored.export.paths else []
    return generator


def _greedy_token(logits: Array) -> int:
    token = int(logits.argmax())  # A NaN counts as the greatest.
    if not logits.flat[token] < np.inf:
        raise InputError(
            "The logits are not finite, as a value overflowed float16. "
            "Give precision_mode='force_fp32', or 'allow_mix_precision_bf16' on a chip that has "
            "bfloat16, or keep_dtype for the layers at fault."
        )
    return token
