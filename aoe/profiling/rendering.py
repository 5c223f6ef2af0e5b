"""Renders the HTML and SVG templates."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from aoe.support.figures import gain_remark, rounded, span

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> str:
    """Fill in a file of `templates/`. Every value is escaped, so users' names stay text."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    # Most profiles and sweeps write no page, and need not wait for this import.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        formatted=format, rounded=rounded, span=span, gain_remark=gain_remark
    )
    return environment
