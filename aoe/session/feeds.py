"""Takes a run's inputs in the forms that ONNX Runtime does, and says what is wrong with any."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aoe.errors import InputError
from aoe.options import syntax
from aoe.session.description import Description, NodeArg


class MissingInputError(InputError, ValueError):
    """A run lacks an input. It is a `ValueError` too, as ONNX Runtime's is."""


def as_arrays(feed: Mapping[str, Any], inputs: Mapping[str, NodeArg]) -> dict[str, Any]:
    """Return the inputs with each `OrtValue` and nested list of a tensor as an array."""
    if not isinstance(feed, Mapping):
        raise InputError(f"Give the inputs as a dict. The model's are: {_listed(inputs)}.")
    return {
        name: value if type(value) is np.ndarray else _as_array(name, value, inputs.get(name))
        for name, value in feed.items()
    }


def _as_array(name: str, value: Any, declared: NodeArg | None) -> Any:
    if declared is None or declared.dtype is None:
        return value
    try:
        if isinstance(value, list | tuple | int | float | str):
            return np.array(value, declared.dtype)
        return np.asarray(value.numpy() if hasattr(value, "is_tensor") else value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Input '{name}' is not a {declared.type}: {error}. Convert it.") from None


def check(feed: Mapping[str, Any], description: Description) -> None:
    """Raise `InputError` for an input that is missing or unknown, or that has a wrong shape."""
    inputs = {each.name: each for each in description.inputs}
    for name, each in inputs.items():
        if name not in feed and not each.type.startswith("optional"):
            raise MissingInputError(f"Input '{name}' is missing. Give each of: {_listed(inputs)}.")
    known = inputs | {each.name: each for each in description.overridable}
    for name, value in feed.items():
        if name not in known:
            raise InputError(f"The model has no input '{name}'. Its inputs are: {_listed(inputs)}.")
        axes = known[name].shape
        sizes = [size if isinstance(size, int) else -1 for size in axes]
        if axes and known[name].dtype and not _fits(np.shape(value), sizes):
            raise InputError(
                f"Input '{name}' has shape {list(np.shape(value))}, but the model takes "
                f"[{', '.join(str('?' if size is None else size) for size in axes)}]. Reshape it."
            )


def check_ranges(feed: Mapping[str, Any], shapes: Mapping[str, Sequence[int | str]]) -> None:
    """Raise `InputError` for an input that is outside what `input_shape` gives it."""
    for name in feed.keys() & shapes.keys():
        if not _fits(np.shape(feed[name]), shapes[name]):
            raise InputError(
                f"Input '{name}' has shape {list(np.shape(feed[name]))}, but input_shape gives it "
                f"[{', '.join(map(str, shapes[name]))}]. Keep each size in its range, or give "
                "another input_shape."
            )


def _fits(shape: Sequence[int], allowed: Sequence[int | str]) -> bool:
    def is_allowed(size: int, written: int | str) -> bool:
        low, high = syntax.range_of(written) or (syntax.upper_end(written),) * 2
        return low <= size and (high is None or size <= high)

    return len(shape) == len(allowed) and all(map(is_allowed, shape, allowed))


def _listed(inputs: Mapping[str, NodeArg]) -> str:
    return ", ".join(map(repr, inputs)) or "none"
