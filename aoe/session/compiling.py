"""Gives a session its description and its compiled model, from the cache if they are there."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from aoe.errors import AoeError
from aoe.kernels.ir.workload import digest
from aoe.options import TuningOption, merged
from aoe.options.sample_arrays import SampleArrays
from aoe.runtime.model import CompiledModel
from aoe.session.description import Description
from aoe.session.keys import Keys
from aoe.session.settings import Model
from aoe.session.store import Store
from aoe.support import environment
from aoe.support.process_log import process_log


class Compilation:
    """A model and its options. Its source is parsed only if the cache lacks what is asked for."""

    def __init__(self, model: Model, options: TuningOption, store: Store | None = None) -> None:
        self._model, self._options = model, options
        fill = None if self._has_side_effects() else partial(_fill_cache, model, options)
        self._store = store or Store(fill)
        beside = [model.parent / f"{model.stem}.caffemodel"] if isinstance(model, Path) else []
        self._keys = Keys([model, *beside], options, self._store.cache)
        stored = self._store.small(self._keys, self._describe, [model])
        self.description = Description.from_bytes(stored)
        self._first_weights = self._keys.of_files(self._weight_files())

    def compiled(self, example: Mapping[str, Any] | None = None) -> CompiledModel:
        """Return the model, with every size open that the source and the options leave so.

        `example` is a run's inputs, for a model that cannot be compiled without knowing any.
        """
        shapes = self._open_shapes(example or {}) | self._options.input_shape
        make = partial(self._compile, shapes, example)
        if self._has_side_effects():
            return make()
        # A child would not have the example.
        sources = [] if example else [self._model, *self._weight_files()]
        return self._store.model(partial(self._model_key, shapes), make, sources)

    def is_current(self) -> bool:
        """Return whether the model's files are still those that the session was opened with."""
        now = self._keys.of_source(), self._keys.of_files(self._weight_files())
        return now == (self._keys.first, self._first_weights)

    def lacks_ranks(self) -> bool:
        """Return whether neither the model nor the options say how many axes some input has."""
        return not all(map(self._has_given_shape, self.description.unranked))

    def guesses_sizes(self) -> bool:
        """Return whether the compile must make up an example of some open size."""
        return bool(self._open_shapes({})) and not self._options.sample_input

    def _has_given_shape(self, name: str) -> bool:
        # TensorFlow's users write a placeholder with or without its `:0`.
        written = {each.removesuffix(":0") for each in self._options.input_shape}
        return name.removesuffix(":0") in written

    def _open_shapes(self, example: Mapping[str, Any]) -> dict[str, tuple[int | str, ...]]:
        shapes: dict[str, tuple[int | str, ...]] = {}
        for each in self.description.inputs:
            if each.name in self.description.unranked and each.name in example:
                shapes[each.name] = (-1,) * example[each.name].ndim
            elif each.dtype and not all(isinstance(n, int) and n >= 0 for n in each.shape):
                shapes[each.name] = tuple(n if isinstance(n, int) else -1 for n in each.shape)
        return {name: shape for name, shape in shapes.items() if not self._has_given_shape(name)}

    def _describe(self) -> bytes:
        from aoe.session.source import describe

        return describe(self._model, self._options).to_bytes()

    def _compile(
        self, shapes: Mapping[str, Any], example: Mapping[str, Any] | None
    ) -> CompiledModel:
        from aoe.library import compile_one
        from aoe.session.source import read

        options = merged(self._options, {"input_shape": shapes})
        if example and not options.sample_input:
            options = options.model_copy(update={"sample_input": SampleArrays([example])})
        with process_log(options.log):
            file = read(self._model, options)
            model = compile_one(file, options, measures=bool(options.output))
        if model.build.source:  # It would call the C compiler for every new shape.
            raise AoeError(f"The sizes of {file.name} cannot stay open. Fix them with input_shape.")
        return model

    def _has_side_effects(self) -> bool:
        writes = self._options.output or self._options.op_debug_level or environment.dump_detail()
        return bool(writes or environment.tuning_mode())

    def _weight_files(self) -> list[Path]:
        folder = self._model.parent if isinstance(self._model, Path) else Path()
        return [folder / name for name in self.description.weight_files]

    def _model_key(self, shapes: Mapping[str, Any]) -> str:
        operators = self.description.other_operators
        return digest([self._keys.of_build(self._weight_files(), operators), shapes])


def _fill_cache(model: Model, options: TuningOption, store: Store) -> None:
    Compilation(model, options, store).compiled()
