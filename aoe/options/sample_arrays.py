"""The value of `sample_input` when Python gives arrays, and not the paths of files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic_core import core_schema

from aoe.options import syntax

if TYPE_CHECKING:
    from aoe.kernels.ir.formats import Array

_Arrays: TypeAlias = "Mapping[str, Array] | tuple[Array, ...]"
_FORMS = "give paths, an array for each input, a dict of arrays by input name, or a list of dicts"


class SampleArrays:
    """Samples in memory. Each is arrays by input name, or in the order of the model's inputs."""

    def __init__(self, samples: Sequence[_Arrays]) -> None:
        self.samples = tuple(samples)

    @cached_property
    def _digest(self) -> str:
        total = hashlib.sha256()
        for sample in self.samples:
            for name, array in sample.items() if isinstance(sample, Mapping) else enumerate(sample):
                total.update(f"{name!r} {array.dtype} {array.shape}".encode() + array.tobytes())
        return total.hexdigest()

    def __repr__(self) -> str:
        return f"<{len(self.samples)} sample(s) in memory, {self._digest[:16]}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SampleArrays) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        in_json = core_schema.plain_serializer_function_ser_schema(_in_json, when_used="json")
        return core_schema.is_instance_schema(cls, serialization=in_json)


def paths_or_arrays(value: Any) -> tuple[str, ...] | SampleArrays:
    """Return `sample_input` in one of its two stored forms, or raise `ValueError`."""
    if value is None or isinstance(value, SampleArrays):
        return value or ()
    if isinstance(value, str):
        return tuple(syntax.entries(value))
    items = list(value) if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return tuple(filter(None, map(os.fspath, items)))
    if all(isinstance(item, Mapping) for item in items):
        return SampleArrays([{str(n): _array(a) for n, a in item.items()} for item in items])
    if all(hasattr(item, "__array__") for item in items):
        return SampleArrays([tuple(map(_array, items))])
    raise ValueError(_FORMS)


def _array(value: Any) -> Array:
    """Return a copy as an array, so that the options do not change when the caller's array does."""
    import numpy as np

    array = np.asarray(value).copy()
    if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
        raise ValueError(f"it holds objects that are not numbers; {_FORMS}")
    return array.astype(str) if array.dtype == object else array


def _in_json(value: Any) -> Any:
    return repr(value) if isinstance(value, SampleArrays) else value
