"""Imports a model with open sizes, and runs the graph that the passes make of it in numpy.

That tests all of an open compile but its C, at a small fraction of the cost.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from graph_interpreter import interpret

from aoe.artifact.recipe import recipe_of
from aoe.compiler.bind_options import interface_of
from aoe.compiler.dumps import Dumps
from aoe.compiler.open_variants import open_variants_of
from aoe.frontend.gears import gears_of
from aoe.frontend.sources import read_source
from aoe.kernels.ir.graph import Graph, Node
from aoe.kernels.ir.sizing import at_sizes
from aoe.options import TuningOption, target_of


class OpenModel:
    def __init__(self, model, input_shape):
        options = TuningOption(soc_version="cpu", input_shape=input_shape)
        file, recipe = read_source(model, options), recipe_of(options)
        interface, target = interface_of(file, recipe, gears_of(options)[0]), target_of(options)
        variants, self.interface = open_variants_of(file, recipe, interface, target, Dumps.off())
        self.graph, self.plan = variants.layouts.graph, variants.plain.plan

    def run(self, inputs):
        """Raises `InputError` for a size outside its range, and `ShapeError` for a condition."""
        given = self.interface.sizes_of({name: np.shape(x) for name, x in inputs.items()})
        return interpret(_fixed(self.graph, self.plan.sizing.completed(given, inputs)), inputs)


def _fixed(graph, sizes):
    @cache
    def value_of(value):
        return replace(value, shape=at_sizes(value.shape, sizes))

    def node_of(node):
        ends = (list(map(value_of, values)) for values in (node.inputs, node.outputs))
        return Node(at_sizes(node.operation, sizes), *ends, node.origins)

    ends = ({n: value_of(v) for n, v in values.items()} for values in (graph.inputs, graph.outputs))
    return Graph(*ends, list(map(node_of, graph.nodes)))
