"""The trigram index, which finds the entries whose text may contain some words.

SQLite keeps it with FTS5 and PostgreSQL with GIN. Both are given ready-made tokens, so neither
needs an extension, and they agree.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import sqlalchemy as sa

from aoe.knowledge_bank.schema import entries

KEY_PREFIX = 6
"""A shorter word would start many keys by chance."""

_FTS = sa.table(
    "entries_by_trigram", sa.column("entries_by_trigram"), sa.column("rowid"), sa.column("trigrams")
)
_PUNCTUATION = re.compile(r"[\x00-/:-`{-\x7f]")
"""All of ASCII but digits and small letters."""


def tokens_of(text: str, key: str) -> str:
    """Return what is indexed for an entry, as tokens with spaces between them."""
    pieces = chain.from_iterable(map(_pieces_of, text.split()))
    return " ".join(dict.fromkeys(chain([_key_token(key)], pieces)))


@lru_cache(maxsize=4096)
def _pieces_of(word: str) -> tuple[str, ...]:
    """Return a word's trigrams, and its shorter pieces, which serve shorter words."""
    plain = _without_punctuation(word)
    return tuple({piece: None for length in (3, 2, 1) for piece in _runs(plain, length)})


def _runs(plain: str, length: int) -> list[str]:
    return [plain[start : start + length] for start in range(len(plain) - length + 1)]


def _key_token(key: str) -> str:
    return _without_punctuation(key[:KEY_PREFIX])


def _without_punctuation(text: str) -> str:
    """FTS5 would split a token there. Tokens that collide only add candidates."""
    return _PUNCTUATION.sub("q", text.lower())


def candidates(connection: sa.Connection, words: Sequence[str]) -> sa.ColumnElement[bool]:
    """Return a condition that holds if each word is in an entry's text, or starts its key."""
    needs = []
    for word in words:
        trigrams = _runs(_without_punctuation(word), min(len(word), 3))
        needs.append([trigrams, [_key_token(word)]] if len(word) >= KEY_PREFIX else [trigrams])
    if connection.dialect.name == "sqlite":
        either = (" OR ".join(f"({' AND '.join(tokens)})" for tokens in need) for need in needs)
        matches = _FTS.c.entries_by_trigram.match(" AND ".join(f"({each})" for each in either))
        return entries.c.id.in_(sa.select(_FTS.c.rowid).where(matches))
    indexed = sa.func.string_to_array(entries.c.trigrams, sa.literal_column("' '"))
    has = indexed.bool_op("@>")
    return sa.and_(
        *(
            sa.or_(*(has(sa.func.string_to_array(" ".join(tokens), " ")) for tokens in need))
            for need in needs
        )
    )


def add(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """Index entries that were just inserted. PostgreSQL does so by itself."""
    if connection.dialect.name == "sqlite":
        new = sa.select(entries.c.id, entries.c.trigrams).where(which)
        connection.execute(sa.insert(_FTS).from_select(["rowid", "trigrams"], new))


def drop(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """Forget entries that are about to be deleted. PostgreSQL does so by itself."""
    if connection.dialect.name == "sqlite":
        old = sa.select(sa.literal("delete"), entries.c.id, entries.c.trigrams).where(which)
        connection.execute(sa.insert(_FTS).from_select(_FTS.c.keys(), old))
