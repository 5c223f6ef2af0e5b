"""Gives a language model its outline and its compiled stages, from the cache if they are there."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path

from aoe.llm.exports import Export
from aoe.llm.open_stages import NotOpenError, compile_stages
from aoe.llm.outline import Graphs, Outline
from aoe.options import TuningOption, target_of
from aoe.runtime.model import CompiledModel
from aoe.session.keys import Keys
from aoe.session.store import Store


class StoredStages:
    """An export and its options. Only one whose graphs are all in files is cached."""

    def __init__(self, export: Export, options: TuningOption, store: Store | None = None) -> None:
        self.export, self.options, self._target = export, options, target_of(options)
        self._is_native, self._paths = self._target.packager.linker is not None, export.paths or []
        fill = partial(_fill_cache, export, options) if self._is_native else None
        self._store = store = store or Store(fill)
        sources: list[Path | bytes] = [*self._paths, repr(self._paths).encode()]
        self._keys = Keys(sources, options, store.cache) if self._paths else None
        stored = self._keys and store.small(self._keys, self._outlined, self._paths)
        self.outline = Outline.model_validate_json(stored or self._outlined())
        self._first_key = self._keys and self._key_now()

    @cached_property
    def graphs(self) -> Graphs:
        return Graphs.read(self.export, self._target.lowering.dtypes)

    def compiled(self) -> CompiledModel | None:
        """Return the stages with open lengths, or None if each length needs its own."""
        if not self._is_native or self.outline.has_fixed_lengths:
            return None
        sources = [*self._paths, *map(Path, self.outline.weight_files)]
        try:
            if self._keys is None:
                return self._make()
            return self._store.model(self._key_now, self._make, sources)
        except NotOpenError:
            return None

    def is_current(self) -> bool:
        """Return whether it is of files, and nothing that a compile depends on has changed."""
        return self._keys is not None and self._key_now() == self._first_key

    def forget_graphs(self) -> None:
        """Free the source's weights."""
        vars(self).pop("graphs", None)

    def _outlined(self) -> bytes:
        return Outline.of(self.graphs).model_dump_json().encode()

    def _make(self) -> CompiledModel:
        return compile_stages(self.graphs, self.options)

    def _key_now(self) -> str:
        assert self._keys is not None
        files = map(Path, self.outline.weight_files)
        return self._keys.of_build(files, self.outline.other_operators)


def _fill_cache(export: Export, options: TuningOption, store: Store) -> None:
    StoredStages(export, options, store).compiled()
