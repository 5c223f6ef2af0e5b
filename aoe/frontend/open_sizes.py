"""Names the sizes that `input_shape` leaves open, and gives each its range."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import onnx

from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, example_shapes
from aoe.frontend.shape_search import importable_shapes
from aoe.frontend.subgraphs import names_captured, names_read
from aoe.kernels.ir.formats import Shape
from aoe.options.open_size import OpenAxes, OpenSize
from aoe.options.syntax import Range

Axis = TypeVar("Axis", bound=int | str)

_PLACEHOLDERS = ("?", "-1", "none", "null", "unk", "unknown", "dynamic", "any")
"""What exporters call an axis that has no name, which ties it to no other."""


def open_sizes_of(
    inputs: Sequence[ModelInput],
    shapes: Mapping[str, Shape],
    ranges: Mapping[str, Sequence[Range | None]],
    sample_shapes: Sequence[Mapping[str, Shape]] = (),
    branches: Mapping[str, str] | None = None,
) -> tuple[dict[str, OpenSize], OpenAxes]:
    """Return the open sizes by name, and the axes that have them.

    Axes that have one name in the model, and one range, are tied: they are a single size.
    `branches` names the one branch that reads an input, if only one does. A run through the other
    gives it a dummy, so only its first axis is tied to those of other branches' inputs.
    """
    usual = example_shapes(inputs, {n: shape for n, shape in shapes.items() if -1 not in shape})
    sizes: dict[str, OpenSize] = {}
    axes: OpenAxes = {}
    readers: dict[str, str | None] = {}
    for each in (each for each in inputs if any(ranges.get(each.name, ()))):
        own, names = ranges[each.name], list[str | None]()
        declared = _with_rank(each.dimensions, len(own), "?")
        likely = _with_rank(usual.get(each.name), len(own), 1)
        seen = [s[each.name] for s in sample_shapes if len(s.get(each.name, ())) == len(own)]
        for axis, (limits, name) in enumerate(zip(own, declared, strict=True)):
            if limits is None or (isinstance(name, int) and name):
                names.append(None)
                continue
            size = _open_size(limits, tuple(shape[axis] for shape in seen), likely[axis])
            name, branch = str(name), (branches or {}).get(each.name)
            if axis and readers.setdefault(name, branch) != branch:
                name = name if _is_placeholder(name) else f"{name} in {branch or 'both branches'}"
            other = sizes.get(name, size)
            is_tied = (other.low, other.high, other.sampled) == (size.low, size.high, size.sampled)
            if not is_tied or _is_placeholder(name):
                name = f"{each.name}:{axis}"
            sizes.setdefault(name, size)
            names.append(name)
        if any(names):
            axes[each.name] = tuple(names)
    return sizes, axes


def sole_branches(graph: onnx.GraphProto) -> dict[str, str]:
    """Return the branch of an `If` that alone reads a tensor, for each tensor that has one."""
    readers: dict[str, set[str]] = defaultdict(set)
    for node in graph.node:
        bodies = [each for each in node.attribute if node.op_type == "If" and each.HasField("g")]
        for name in node.input if bodies else names_read(node):
            readers[name].add("")
        for body in bodies:
            for name in names_captured(body.g):
                readers[name].add(body.name)
    return {name: min(sides) for name, sides in readers.items() if len(sides) == 1 and min(sides)}


def _is_placeholder(name: str) -> bool:
    return name.lower() in (*_PLACEHOLDERS, "0")


def with_valid_tops(
    file: ModelFile, shapes: dict[str, Shape], sizes: dict[str, OpenSize], axes: OpenAxes
) -> tuple[dict[str, Shape], dict[str, OpenSize]]:
    """Correct the tops that are only usual values, where the model does not take those."""
    guessed = {
        (name, axis): size
        for name, each in axes.items()
        for axis, size in enumerate(each)
        if size and sizes[size].high is None and not sizes[size].sampled
    }
    if not guessed:
        return shapes, sizes
    try:
        valid, _ = importable_shapes(file, shapes, guessed)
    except InputError:
        return shapes, sizes  # The compile will name the fault.
    tops = {size: valid[name][axis] for (name, axis), size in guessed.items()}
    if not all(top in sizes[size] for size, top in tops.items()):
        return shapes, sizes
    return valid, sizes | {n: sizes[n].model_copy(update={"top": top}) for n, top in tops.items()}


def _open_size(limits: Range, sampled: tuple[int, ...], usual: int) -> OpenSize:
    low, high = limits
    top = max(low, 1, *(sampled or [usual])) if high is None else high
    return OpenSize(low=low, high=high, top=top, sampled=sampled)


def _with_rank(axes: Sequence[Axis] | None, rank: int, default: Axis) -> Sequence[Axis]:
    return axes if axes is not None and len(axes) == rank else [default] * rank
