"""The keys under which a model's description and its compiled forms are cached."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from aoe.kernels.cache import CompileCache
from aoe.kernels.ir.workload import digest
from aoe.kernels.registry import kind_of
from aoe.knowledge_bank.location import LOCATION, mark_of
from aoe.options import TuningOption, named_files, sample_paths
from aoe.session.fingerprints import content_digest, software_digest
from aoe.support import environment


class Keys:
    """The keys of a model's files or bytes, with options. Each call looks at the files anew."""

    def __init__(
        self, sources: Sequence[Path | bytes], options: TuningOption, cache: CompileCache
    ) -> None:
        self._options, self._cache = options, cache
        self._paths = [each for each in sources if isinstance(each, Path)]
        self._bytes = [hashlib.sha256(x).hexdigest() for x in sources if isinstance(x, bytes)]
        self.first = self.of_source()
        """What `of_source` gave before any of the files was parsed."""

    def of_source(self) -> str:
        """Return a digest of the sources, the options and the files that those name."""
        named = (*named_files(self._options).values(), *sample_paths(self._options))
        files = self.of_files([*self._paths, *(Path(each).expanduser() for each in named)])
        suffixes = [path.suffix for path in self._paths]
        options = json.dumps(dict(self._options), sort_keys=True, default=repr)
        return digest([software_digest(), self._bytes, suffixes, files, options])

    def of_build(self, weight_files: Iterable[Path], operators: Sequence[Sequence[str]]) -> str:
        """Return a digest of everything that a compile depends on.

        `operators` are the domains and types that custom operators could stand for.
        """
        bank = environment.bank_folder() / LOCATION
        files = self.of_files(weight_files), mark_of(bank) or self.of_files([bank])
        machine = kind_of(self._options.soc_version).identify(environment)
        settings = machine, environment.nodes_with_own_memory(), _revisions(operators)
        return digest([self.first, self.of_source(), files, settings])

    def of_files(self, paths: Iterable[Path]) -> list[object]:
        return [content_digest(path, self._cache) for path in paths]


def _revisions(operators: Sequence[Sequence[str]]) -> list[str | None]:
    if not operators:
        return []
    from aoe.frontend.importer.custom import find_custom

    return [found.revision if (found := find_custom(*name)) else None for name in operators]
