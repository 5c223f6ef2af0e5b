"""`tune_ops_file`: the nodes and the operator types to tune."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aoe.errors import InputError
from aoe.kernels.graph import Origin
from aoe.kernels.plan import Kernel

_NAMES, _TYPES = "tune_ops_name", "tune_ops_type"
_LARGEST_FILE = 1 << 22
_EXAMPLE = f'Write it like {{"{_NAMES}": ["conv1"], "{_TYPES}": ["Gemm"]}}.'
_CANN_TYPES = {
    "conv2d": ("conv",),
    "conv3d": ("conv",),
    "depthwiseconv2d": ("conv",),
    "conv2dtranspose": ("convtranspose",),
    "matmulv2": ("matmul", "gemm"),
    "batchmatmul": ("matmul",),
    "batchmatmulv2": ("matmul",),
    "softmaxv2": ("softmax",),
    "layernorm": ("layernormalization",),
    "maxpoolv3": ("maxpool",),
    "avgpoolv2": ("averagepool",),
}
"""Files that Ascend's profiler writes use these names for ONNX's types."""


@dataclass(frozen=True)
class OpsFile:
    names: frozenset[str]
    types: frozenset[str]

    def selects(self, kernel: Kernel) -> bool:
        """A fused kernel is selected by any of its nodes."""
        return any(self._matching(origin) for origin in kernel.origins)

    def check_against(self, kernels: Iterable[Kernel], model: str, *, must_match: bool) -> None:
        origins = {origin for kernel in kernels for origin in kernel.origins}
        matched = {entry for origin in origins for entry in self._matching(origin)}
        if must_match and not matched:
            types = ", ".join(sorted({origin.type for origin in origins})) or "it has none"
            raise InputError(
                f"tune_ops_file selects nothing in {model}. Use the names that `aoe tune` "
                f"reports, or one of its types: {types}."
            )
        if unmatched := sorted((self.names | self.types) - matched):
            listed = ", ".join(map(repr, unmatched[:10])) + ", ..." * (len(unmatched) > 10)
            logging.getLogger("aoe").warning("No kernel of %s matches %s.", model, listed)

    def _matching(self, origin: Origin) -> list[str]:
        own = origin.type.lower()
        types = [t for t in self.types if own in (t.lower(), *_CANN_TYPES.get(t.lower(), ()))]
        return [*types, origin.name] if origin.name in self.names else types


def read_ops_file(path: str) -> OpsFile:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read tune_ops_file '{path}': {error.strerror}. Check the path."
        ) from None
    try:
        if len(content) > _LARGEST_FILE:
            raise ValueError(f"it is larger than {_LARGEST_FILE >> 20} MiB")
        # JSON finds the encoding itself. DOS tools add an end mark.
        text = content.decode(json.detect_encoding(content)).strip().rstrip("\x1a")
        return _parse(json.loads(text, object_pairs_hook=tuple))
    except (ValueError, RecursionError) as error:
        raise InputError(f"tune_ops_file {path} is not valid: {error}. {_EXAMPLE}") from None


def _parse(pairs: Any) -> OpsFile:
    if type(pairs) is not tuple:
        raise ValueError("it is not a JSON object")
    lists: dict[str, set[str]] = {_NAMES: set(), _TYPES: set()}
    for key, value in pairs:
        entries = [value] if isinstance(value, str) else value
        if key.strip().lower() not in lists:
            raise ValueError(f"it has the unknown key '{key}'")
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise ValueError(f"'{key}' is not a list of names")
        lists[key.strip().lower()].update(entry.strip() for entry in entries)
    if not any(lists.values()):
        raise ValueError("it names no node and no type")
    return OpsFile(frozenset(lists[_NAMES]), frozenset(lists[_TYPES]))
