"""Imports a model with open sizes, and runs the graph that the passes make of it in numpy.

That tests all of an open compile but its C, at a small fraction of the cost.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from graph_interpreter import interpret

from aoe.artifact.recipe import recipe_of
from aoe.compiler.bind_options import interface_of
from aoe.compiler.driver import compile_model
from aoe.compiler.dumps import Dumps
from aoe.compiler.open_variants import open_variants_of
from aoe.compiler.pipeline import variants_of
from aoe.frontend.gears import gears_of
from aoe.frontend.host.evaluator import run_on_host
from aoe.frontend.sources import read_source
from aoe.kernels.ir.graph import Graph, Node
from aoe.kernels.ir.sizes import symbols_in
from aoe.kernels.ir.sizing import at_sizes
from aoe.options import TuningOption, target_of


def compiled(model, input_shape):
    """Return the real thing, which runs as C."""
    options = TuningOption(soc_version="cpu", input_shape=input_shape)
    return compile_model(model, options, measures=False)


class OpenModel:
    def __init__(self, model, input_shape, **more):
        options = TuningOption(soc_version="cpu", input_shape=input_shape, **more)
        file, recipe = read_source(model, options), recipe_of(options)
        interface, target = interface_of(file, recipe, gears_of(options)[0]), target_of(options)
        variants, self.interface = open_variants_of(file, recipe, interface, target, Dumps.off())
        self.graph, self.plan = variants.layouts.graph, variants.plain.plan
        self.at_the_top = lambda: variants_of(file, recipe, self.interface, target).plain.plan

    def run(self, inputs):
        """Raises `InputError` for a size outside its range, and `ShapeError` for a condition."""
        given = self.interface.sizes_of({name: np.shape(x) for name, x in inputs.items()})
        sizes = self.plan.sizing.completed(given, inputs)
        for name, value, axis in self._late_sizes(sizes):
            sizes[name] = self._elements(value, sizes, inputs).shape[axis]
        self.plan.sizing.check(sizes)
        return interpret(_fixed(self.graph, sizes), inputs)

    def _late_sizes(self, known):
        """Yield each size that is not known yet, with the first value and axis that have it."""
        for value in (value for node in self.graph.nodes for value in node.outputs):
            for axis, size in enumerate(value.shape):
                yield from ((s.name, value, axis) for s in symbols_in(size) if s.name not in known)

    def _elements(self, value, sizes, inputs):
        part = Graph(self.graph.inputs, {"": value}, self.graph.nodes).rewritten(lambda *_: None)
        last = part.nodes.pop()
        part.outputs = dict(enumerate(last.inputs))
        results = run_on_host(last.operation, list(interpret(_fixed(part, sizes), inputs).values()))
        return results[last.outputs.index(value)]


def _fixed(graph, sizes):
    @cache
    def value_of(value):
        return replace(value, shape=at_sizes(value.shape, sizes))

    def node_of(node):
        ends = (list(map(value_of, values)) for values in (node.inputs, node.outputs))
        return Node(at_sizes(node.operation, sizes), *ends, node.origins)

    ends = ({n: value_of(v) for n, v in values.items()} for values in (graph.inputs, graph.outputs))
    return Graph(*ends, list(map(node_of, graph.nodes)))
