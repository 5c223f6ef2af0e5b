"""Compilation on this machine with a service's bank."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Collection, Iterable

from aoe.client.connection import Connection
from aoe.errors import ServiceError
from aoe.frontend.importer import ModelSource
from aoe.knowledge_bank.empty import EmptyBank
from aoe.knowledge_bank.errors import RecordError
from aoe.knowledge_bank.exchange import read_lines
from aoe.knowledge_bank.record import Identity, Record
from aoe.knowledge_bank.rows import batches
from aoe.options import TuningOption
from aoe.precision.tuner import compile_checked
from aoe.runtime.model import CompiledModel

_PER_REQUEST = 100
"""So many keys fit in the URL that a proxy allows by default."""


def compile_with_service(
    service: Connection, model: ModelSource, options: TuningOption
) -> CompiledModel:
    """Compile a model with the records that it finds in a service's bank."""
    return compile_checked(model, options, _RemoteBank(service))


class _RemoteBank(EmptyBank):
    """Asks a service for each record once. They come unchecked, so a compile costs each itself."""

    def __init__(self, service: Connection) -> None:
        self._service, self._is_whole = service, False
        self._records: dict[Identity, Record] = {}
        self._asked: set[tuple[str, ...]] = set()

    def get(self, identities: Iterable[Identity]) -> dict[Identity, Record]:
        wanted, keys = list(identities), defaultdict(list)
        for kind, target, structure, key in wanted:
            keys[kind, target, structure].append(key)
        for scope, own in keys.items():
            self._ask_for(scope, "key", own)
        return {each: self._records[each] for each in wanted if each in self._records}

    def in_families(
        self, kind: str, target: str, structure: str, families: Collection[str]
    ) -> list[Record]:
        self._ask_for(scope := (kind, target, structure), "family", families)
        return [record for identity, record in self._records.items() if identity[:3] == scope]

    def _ask_for(self, scope: tuple[str, str, str], by: str, values: Iterable[str]) -> None:
        new = [value for value in dict.fromkeys(values) if (*scope, by, value) not in self._asked]
        self._asked.update((*scope, by, value) for value in new)
        query = dict(zip(("kind", "target", "structure"), scope, strict=True))
        for batch in batches(new, _PER_REQUEST):
            if self._is_whole:
                return
            for record in self._export({**query, by: batch}):
                self._records[record.identity] = record
                # The first release ignores these filters, and sends all of the target's records.
                self._is_whole |= record.identity[:3] != scope

    def _export(self, query: dict[str, object]) -> list[Record]:
        with self._service.stream("GET", "/v1/bank/export", params=query) as response:
            export = io.BytesIO(response.read())
        try:
            return [record for _, record in read_lines(export)]
        except RecordError as error:
            raise ServiceError(f"Cannot read the bank of {self._service.url}: {error}.") from None
