"""An auto-tuner for neural networks on a simulated Ascend-style NPU.

What `__all__` lists is public. Every submodule is internal, and may change in any release.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from aoe.errors import AoeError, BankError, InputError, ServiceError, TuningError

# The other imports wait for their first use, so that `aoe --help` starts at once.
if TYPE_CHECKING:
    import os

    from aoe.client import Client
    from aoe.compiled import CompiledModel
    from aoe.importer import ModelSource
    from aoe.options import TuningOption
    from aoe.report import TuningReport

__all__ = [
    "AoeError",
    "BankError",
    "Client",
    "InputError",
    "ServiceError",
    "TuningError",
    "TuningOption",
    "compile",
    "load",
    "tune",
]


def tune(model: ModelSource, options: TuningOption | None = None, **fields: Any) -> TuningReport:
    """Find the best cuts, formats and tilings for an ONNX model, and put them in the tune bank.

    Keyword arguments are fields of `TuningOption`, and take precedence over `options`.
    """
    from aoe.job.tuning import tune_model
    from aoe.options import merged

    return tune_model(model, merged(options, fields))


def compile(
    model: ModelSource, options: TuningOption | None = None, **fields: Any
) -> CompiledModel:
    """Compile an ONNX model with the schedules in the tune bank. Never searches.

    Keyword arguments are fields of `TuningOption`, and take precedence over `options`.
    """
    from aoe.options import merged_for_compiling
    from aoe.pipeline import compile_model

    return compile_model(model, merged_for_compiling(options, fields))


def load(path: str | os.PathLike[str]) -> CompiledModel:
    """Read a compiled model from a `.aoem` file."""
    from aoe import compiled

    return compiled.load(path)


if not TYPE_CHECKING:  # Type checkers would take it to mean that every name exists.

    def __getattr__(name: str) -> Any:
        from importlib import import_module

        if module := {"Client": "aoe.client", "TuningOption": "aoe.options"}.get(name):
            return getattr(import_module(module), name)
        raise AttributeError(f"module 'aoe' has no attribute '{name}'")
