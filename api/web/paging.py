"""Lists come in pages. Each page's `next` is the `cursor` of the one after it."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

DEFAULT_LIMIT = 50

Limit = Annotated[int, Query(ge=1, le=500, description="The most items on the page.")]
Cursor = Annotated[
    str | None, Query(pattern="^[0-9a-f]+$", max_length=8000, description="The last page's `next`.")
]
