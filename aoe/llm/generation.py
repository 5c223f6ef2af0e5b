"""Generates tokens greedily, with a language model that is loaded once for many requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from aoe.errors import InputError, option_error
from aoe.frontend.importer import ModelSource
from aoe.kernels.ir.formats import Array
from aoe.llm.exact_steps import ExactSteps
from aoe.llm.exports import find_export
from aoe.llm.open_stages import NotOpenError, compile_stages
from aoe.llm.open_steps import OpenSteps
from aoe.llm.outline import Graphs, Outline, token_ids
from aoe.options import TuningOption, changed, merged_for_compiling, target_of
from aoe.runtime.model import CompiledModel
from aoe.session.apart import CacheFiller
from aoe.session.keys import Keys
from aoe.session.store import session_cache, stored_bytes, stored_model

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
        self._options = options = merged_for_compiling(options, fields)
        if unused := [name for name in changed(options) if name not in _OPTIONS]:
            message = f"generate does not take {unused[0]}. Its options are: {', '.join(_OPTIONS)}."
            raise option_error(unused[0], message)
        self._export, target = find_export(model, encoder), target_of(options)
        graphs = cache(lambda: Graphs.read(self._export, target.lowering.dtypes))
        store, paths = session_cache(), self._export.paths
        self._keys = Keys([*paths, repr(paths).encode()], options, store) if paths else None
        is_native = target.packager.linker is not None
        filler = CacheFiller(partial(Generator, encoder=encoder), model, options)

        def fill_apart(*weight_files: Path) -> None:
            filler.run_if_large([*paths, *weight_files] if paths and is_native else ())

        def outlined() -> bytes:
            return Outline.of(graphs()).model_dump_json().encode()

        stored = self._keys and stored_bytes(store, self._keys.first, outlined, fill_apart)
        self._outline = outline = Outline.model_validate_json(stored or outlined())
        self._key, steps = self._key_now(), None
        if is_native and not outline.has_fixed_lengths:
            steps = self._open_steps(graphs, partial(fill_apart, *map(Path, outline.weight_files)))
        self._steps = steps or ExactSteps(graphs(), self._outline, options)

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
        listed = list(stop) if isinstance(stop, Iterable) else [stop]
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

    def _open_steps(
        self, graphs: Callable[[], Graphs], on_miss: Callable[[], None]
    ) -> OpenSteps | None:
        def make() -> CompiledModel:
            return compile_stages(graphs(), self._options)

        try:
            stages = self._keys and stored_model(session_cache(), self._key_now, make, on_miss)
            return OpenSteps(stages or make(), self._outline)
        except NotOpenError:
            return None

    def _start(self, given: Sequence[int] | None) -> list[int]:
        if given is None and self._outline.start_token is None:
            raise InputError(
                "No config.json beside the decoder has decoder_start_token_id. Give `start`."
            )
        tokens = [self._outline.start_token] if given is None else given
        return token_ids(tokens, self._outline.vocabulary, "start")

    def _key_now(self) -> str:
        files, operators = map(Path, self._outline.weight_files), self._outline.other_operators
        return self._keys.of_build(files, operators) if self._keys else ""

    def _serves(self, model: ModelSource, options: TuningOption) -> bool:
        """Return whether a new generator for these would be the same as this one."""
        is_alike = self._keys and (options, find_export(model, None)) == (
            self._options,
            self._export,
        )
        return bool(is_alike) and self._key_now() == self._key


_last: list[Generator] = []


def generator_for(model: ModelSource, options: TuningOption) -> Generator:
    """Return the last call's generator if nothing has changed since, or else a new one."""
    generator = next((each for each in _last[:] if each._serves(model, options)), None)
    if generator is None:
        _last.clear()  # Two models may not fit in memory.
        generator = Generator(model, options)
        _last[:] = [generator] if generator._keys else []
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
