"""Loads a compiled model. One that plans its shapes as it runs needs the compiler too."""

from __future__ import annotations

import os

from aoe.runtime.model import CompiledModel, read_compiled


def load(path: str | os.PathLike[str]) -> CompiledModel:
    """Read a `.aoem` file. One for `cpu` holds machine code, which its first run loads."""
    model = read_compiled(path)
    if model.build.source is None:
        return model
    from aoe.compiler.driver import model_of

    return model_of(model.builds)
