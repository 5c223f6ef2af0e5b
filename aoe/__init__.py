"""An auto-tuner for neural networks on a simulated Ascend-style NPU, and on real processors.

What `__all__` lists is public, and so are `aoe.backend`, `aoe.dsl` and `aoe.rewrites.rule`. Every
other submodule is internal, and may change in any release.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from aoe.errors import AoeError, BankError, InputError, ServiceError, TuningError

# The other imports wait for their first use, so that `aoe --help` starts at once.
if TYPE_CHECKING:
    import os
    from collections.abc import Iterable, Sequence

    from aoe.client import Client
    from aoe.frontend.importer import ModelSource
    from aoe.job.report import TuningReport
    from aoe.llm.generation import Generator
    from aoe.options import TuningOption
    from aoe.runtime.model import CompiledModel
    from aoe.session.binding import IOBinding
    from aoe.session.session import InferenceSession

__all__ = [
    "AoeError",
    "BankError",
    "Client",
    "Generator",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "ServiceError",
    "TuningError",
    "TuningOption",
    "compile",
    "generate",
    "load",
    "tune",
]

_LAZY_CLASSES = {
    "Client": "aoe.client",
    "Generator": "aoe.llm.generation",
    "IOBinding": "aoe.session.binding",
    "InferenceSession": "aoe.session.session",
    "TuningOption": "aoe.options",
}


@overload
def tune(
    model: ModelSource, options: TuningOption | None = None, **fields: Any
) -> TuningReport: ...
@overload
def tune(
    model: None = None, options: TuningOption | None = None, **fields: Any
) -> dict[str, TuningReport]: ...
def tune(
    model: ModelSource | None = None, options: TuningOption | None = None, **fields: Any
) -> Any:
    """Find the best cuts, formats and tilings for a model, and put them in the tune bank.

    Keyword arguments are fields of `TuningOption`, and take precedence over `options`. With
    `model_path` or `singleop` in place of a model, it gives a report for each name.
    """
    from aoe import library
    from aoe.options import merged

    return library.tune(model, merged(options, fields))


@overload
def compile(
    model: ModelSource, options: TuningOption | None = None, **fields: Any
) -> CompiledModel: ...
@overload
def compile(
    model: None = None, options: TuningOption | None = None, **fields: Any
) -> dict[str, CompiledModel]: ...
def compile(
    model: ModelSource | None = None, options: TuningOption | None = None, **fields: Any
) -> Any:
    """Compile a model with the schedules in the tune bank. It searches only under `AOE_MODE`.

    It takes its arguments as `tune` does.
    """
    from aoe import library
    from aoe.options import merged_for_compiling

    return library.compile(model, merged_for_compiling(options, fields))


def generate(
    model: ModelSource,
    prompt: Any,
    count: int,
    options: TuningOption | None = None,
    *,
    start: Sequence[int] | None = None,
    stop: Iterable[int] = (),
    **fields: Any,
) -> list[int]:
    """Run a language model on the target, and return the `count` token ids that follow `prompt`.

    Each token is the likeliest one. The options are those of `compile`. The last model stays
    loaded for the next call. `Generator.generate` explains `start` and `stop`.
    """
    from aoe.llm.generation import generator_for
    from aoe.options import merged_for_compiling

    generator = generator_for(model, merged_for_compiling(options, fields))
    return generator.generate(prompt, count, start=start, stop=stop)


def load(path: str | os.PathLike[str]) -> CompiledModel:
    """Read a compiled model from a `.aoem` file."""
    from aoe.compiler import loading

    return loading.load(path)


if not TYPE_CHECKING:  # Type checkers would take it to mean that every name exists.

    def __getattr__(name: str) -> Any:
        from importlib import import_module

        if name in ("backend", "dsl"):
            return import_module(f"aoe.{name}")
        if module := _LAZY_CLASSES.get(name):
            return getattr(import_module(module), name)
        raise AttributeError(f"module 'aoe' has no attribute '{name}'")
