"""Finds whether `sess_options` replaces any of a model's weights.

ONNX Runtime has no way to ask. So it runs a *probe*: a model that only returns empty weights of
the same names.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aoe.frontend.host.session import SessionError, plain_session
from aoe.session.settings import FILES_NOT_WRITTEN


def replaces_weights(sess_options: Any, probe: bytes) -> bool:
    try:
        with _writing_nothing(sess_options):
            weights = plain_session(probe, None, sess_options, None).run(None, {})
    except SessionError:
        return True  # It refuses external initializers in the place of the probe's own.
    return any(weight.size for weight in weights)


@contextmanager
def _writing_nothing(sess_options: Any) -> Iterator[None]:
    given = {name: value for name in FILES_NOT_WRITTEN if (value := getattr(sess_options, name))}
    try:
        for name, value in given.items():
            setattr(sess_options, name, type(value)())
        yield
    finally:
        for name, value in given.items():
            setattr(sess_options, name, value)
