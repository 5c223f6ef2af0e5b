"""Turns a seed into a model, its inputs, and ONNX Runtime's outputs."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from random import Random

import onnx
from onnx import helper, numpy_helper

from differential.draft import Draft, schema_of
from differential.families import GENERATORS, IDIOMS, grow
from differential.oracle import (
    OPSETS,
    RejectedError,
    declared,
    model_of,
    names_read,
    session,
    subgraphs,
)


def opsets_of(name):
    """Return the opsets in which an operator or an idiom can be tried."""
    if name == "::LayerNormalization":
        return [opset for opset in OPSETS if not schema_of("LayerNormalization", opset)]
    return [opset for opset in OPSETS if name in IDIOMS or "::" in name or schema_of(name, opset)]


FEATURES = sorted(name for name in (*GENERATORS, *IDIOMS) if opsets_of(name))
"""Each seed's graph has one of these for sure, in turn."""


@dataclass(frozen=True)
class Case:
    opset: int
    nodes: list[onnx.NodeProto]
    values: dict
    """The value of every tensor, those in subgraphs included."""
    input_names: set[str]
    """The tensors that are given at run time, if no node makes them. The others are constants."""
    output_names: list[str]
    seed: int = 0
    redrawn: Counter = field(default_factory=Counter)

    @cached_property
    def sources(self):
        made = {name for node in self.nodes for name in node.output}
        return {n: self.values[n] for node in self.nodes for n in names_read(node) if n not in made}

    @cached_property
    def inputs(self):
        return {name: array for name, array in self.sources.items() if name in self.input_names}

    @cached_property
    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "random",
            [declared(name, array) for name, array in self.inputs.items()],
            [declared(name, self.values[name], sizes=False) for name in self.output_names],
            [
                numpy_helper.from_array(x, n)
                for n, x in self.sources.items()
                if n not in self.inputs
            ],
        )
        return model_of(graph, self.opset)

    @cached_property
    def expected(self):
        return session(self.model)(self.inputs)

    def operators(self):
        """Return the operators in it, under the names that the lowerings have."""
        nodes, names = list(self.nodes), set()
        for node in nodes:
            nodes += [inner for graph in subgraphs(node) for inner in graph.node]
            is_onnx = not node.domain and schema_of(node.op_type, self.opset)
            names.add(node.op_type if is_onnx else f"{node.domain}::{node.op_type}")
        return names


def case_of(seed):
    random, feature = Random(seed), FEATURES[seed % len(FEATURES)]
    for _ in range(100):
        g = Draft(random, random.choice(opsets_of(feature)))
        for _ in range(random.randint(0, 2)):
            grow(g)
        if not grow(g, feature):
            continue
        length = random.randint(3, 9)
        while len(g.nodes) < length:
            grow(g)
        read = {name for node in g.nodes for name in names_read(node)}
        made = [name for node in g.nodes for name in node.output if name in g.values]
        outputs = [name for name in made if name not in read or random.random() < 0.08]
        case = Case(g.opset, g.nodes, g.values, g.inputs, outputs, seed, g.redrawn)
        try:
            case.expected  # noqa: B018
        except RejectedError:
            continue
        return case
    raise AssertionError(f"ONNX Runtime runs no graph with {feature} from seed {seed}")
