"""Gives a session its description and its compiled model, from the cache if they are there."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from aoe.kernels.registry import kind_of
from aoe.knowledge_bank.location import LOCATION
from aoe.options import TuningOption, merged, named_files, sample_paths
from aoe.options.sample_arrays import SampleArrays
from aoe.runtime.model import CompiledModel
from aoe.session.description import Description
from aoe.session.fingerprints import content_digest, digest_of, software_digest
from aoe.session.settings import TARGET, Model
from aoe.session.store import session_cache, stored_model
from aoe.support import environment
from aoe.support.process_log import process_log


class Compilation:
    """A model and its options. Its source is parsed only if the cache lacks what is asked for."""

    def __init__(self, model: Model, options: TuningOption) -> None:
        self._model, self._options, self._cache = model, options, session_cache()
        self._bytes_digest = isinstance(model, bytes) and hashlib.sha256(model).hexdigest()
        self._key = self._source_key()
        self.description = Description.from_bytes(self._cache.get(self._key, self._describe))

    def compiled(self, example: Mapping[str, Any] | None = None) -> CompiledModel:
        """Return the model, with every size open that the source and the options leave so.

        `example` is a run's inputs, for a model that cannot be compiled without knowing any.
        """
        shapes = self._open_shapes(example or {}) | self._options.input_shape
        make = partial(self._compile, shapes, example)
        options = self._options
        writes_files = options.output or options.op_debug_level or environment.dump_detail()
        if writes_files or environment.tuning_mode():
            return make()
        return stored_model(self._cache, partial(self._model_key, shapes), make)

    def is_current(self) -> bool:
        """Return whether the model's file is still the one that was described."""
        return self._source_key() == self._key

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
            return compile_one(file, options, measures=bool(options.output))

    def _source_key(self) -> str:
        """Return a digest of the model's own file, the options and the files that they name."""
        options = self._options
        paths = [Path(each).expanduser() for each in named_files(options).values()]
        paths += [Path(each).expanduser() for each in sample_paths(options)]
        if isinstance(self._model, Path):
            paths += [self._model, self._model.with_suffix(".caffemodel")]
        files = [content_digest(path, self._cache) for path in paths]
        suffix = isinstance(self._model, Path) and self._model.suffix
        return digest_of([software_digest(), self._bytes_digest, suffix, files, dict(options)])

    def _model_key(self, shapes: Mapping[str, Any]) -> str:
        """Return a digest of everything that the compiled model depends on."""
        folder = self._model.parent if isinstance(self._model, Path) else Path()
        paths = [folder / name for name in self.description.weight_files]
        paths.append(environment.bank_folder() / LOCATION)
        files = [content_digest(path, self._cache) for path in paths]
        machine = kind_of(TARGET).identify(environment), environment.nodes_with_own_memory()
        source = self._key, self._source_key()
        return digest_of([source, shapes, files, machine, self._custom_operators()])

    def _custom_operators(self) -> list[str | None]:
        if not (names := self.description.other_operators):
            return []
        from aoe.frontend.importer.custom import find_custom

        return [found and found.revision for found in (find_custom(*name) for name in names)]
