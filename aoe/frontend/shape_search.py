"""Corrects example sizes until the model imports, for sizes that its nodes tie down.

It changes one open size at a time, and keeps a change that takes the import further.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice, permutations

from aoe.errors import InputError
from aoe.frontend.importer import ModelFile, import_model
from aoe.frontend.importer.branches import InvalidModelError
from aoe.frontend.importer.inputs import model_inputs, with_sums
from aoe.kernels.ir.control import Branch
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.graph import Graph

_MOST_NODES = 30_000
"""How many nodes all the imports may lower together. Each import counts for at least 50."""
_USUAL_SIZES = (1, 256, 512, 1024, 16000)
_LARGEST_SIZE = 2**16

_Shapes = dict[str, Shape]
_Axes = Collection[tuple[str, int]]
"""Axes, each as its input's name and its number."""


def importable_shapes(file: ModelFile, shapes: _Shapes, guessed: _Axes) -> tuple[_Shapes, Graph]:
    """Return shapes with which the model imports, and its graph. Only `guessed` axes change.

    Shapes that suit every branch are preferred. Raises the given shapes' error if none are found.
    """
    shapes, graph = _first_importable(file, shapes, guessed)
    if faults := refusals_in(graph):
        trials = _trials(file, shapes, guessed, faults[0])
        for trial in islice(trials, _MOST_NODES // (2 * len(graph.nodes) + 50)):
            with suppress(InputError):
                if not refusals_in(other := import_model(file, trial)):
                    return trial, other
    return shapes, graph


def refusals_in(graph: Graph) -> list[str]:
    """Return the errors that runs get for taking a branch which does not suit the shapes."""
    operations = (node.operation for node in graph.nodes)
    return [each.otherwise for each in operations if isinstance(each, Branch) and each.otherwise]


def _first_importable(file: ModelFile, shapes: _Shapes, guessed: _Axes) -> tuple[_Shapes, Graph]:
    try:
        return shapes, import_model(file, shapes)
    except InvalidModelError as error:
        first = furthest = error
    left = _MOST_NODES
    trials = _trials(file, shapes, guessed, furthest.fault)
    while left > 0 and (trial := next(trials, None)):
        try:
            return trial, import_model(file, trial)
        except InvalidModelError as error:
            left -= max(error.lowered_nodes, 50)
            if error.lowered_nodes > furthest.lowered_nodes:
                furthest, trials = error, _trials(file, trial, guessed, error.fault)
        except InputError:
            break
    raise first


def _trials(file: ModelFile, shapes: _Shapes, guessed: _Axes, fault: str) -> Iterator[_Shapes]:
    """Yield the shapes with one open size changed, first to the sizes that the fault speaks of."""
    unknowns = _unknowns(file, shapes, guessed)
    spoken = map(int, re.findall(r"\b\d{1,9}\b", re.sub(r"'.*?'", "", fault)))
    numbers = [number for number in dict.fromkeys(spoken) if number > 1]
    sizes = [shapes[name][axis] for (name, axis), *_ in unknowns]
    pairs = list(permutations(numbers, 2))
    changes = [(at, new) for at, size in enumerate(sizes) for old, new in pairs if old == size]
    changes += [(at, 1) for at in range(len(sizes))]
    # A stride or a reshape may lie between the input and the fault.
    changes += [
        (at, size * new // old)
        for at, size in enumerate(sizes)
        for old, new in pairs
        if size > 1 and size * new % old == 0
    ]
    changes += [(at, size) for size in _USUAL_SIZES for at in range(len(sizes))]
    for at, size in dict.fromkeys(changes):
        if size != sizes[at] and size <= _LARGEST_SIZE:
            trial = {
                name: tuple(size if (name, i) in unknowns[at] else n for i, n in enumerate(shape))
                for name, shape in shapes.items()
            }
            summed = with_sums(model_inputs(file.proto.graph), trial)
            yield {
                name: tuple(summed[name][i] if (name, i) in guessed else n for i, n in enumerate(s))
                for name, s in trial.items()
            }


def _unknowns(
    file: ModelFile, shapes: Mapping[str, Shape], guessed: _Axes
) -> list[list[tuple[str, int]]]:
    """Return the axes that have each open size. A size that the user gave is not open."""
    axes = defaultdict(list)
    for each in (each for each in model_inputs(file.proto.graph) if each.name in shapes):
        for number, axis in enumerate(each.dimensions or ["?"] * len(shapes[each.name])):
            if isinstance(axis, str):
                axes[(each.name, number) if axis == "?" else axis].append((each.name, number))
    return [tied for tied in axes.values() if all(axis in guessed for axis in tied)]
