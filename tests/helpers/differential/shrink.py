"""Finds a smaller graph with the same fault, and writes it out."""

from dataclasses import replace

import numpy as np
from onnx import helper

from differential.judge import judge
from differential.oracle import RejectedError, names_read, subgraphs


def shrink(case, subject, finding):
    """Return the smallest case found that has the same verdict, and its finding."""
    for smaller in _smaller_cases(case):
        try:
            smaller.expected  # noqa: B018
        except RejectedError:
            continue
        if (found := judge(smaller, subject)).verdict == finding.verdict:
            return shrink(smaller, subject, found)
    return case, finding


def _smaller_cases(case):
    """Yield the case with one result as its only output, and then with one node's results given."""
    made = [name for node in case.nodes for name in node.output if name in case.values]
    for name in made:
        if len(nodes := _needed(case.nodes, [name])) < len(case.nodes) or case.output_names[1:]:
            yield replace(case, nodes=nodes, output_names=[name])
    for node in reversed(case.nodes):
        outputs = [name for name in case.output_names if name not in node.output]
        if outputs and all(name in case.values for name in node.output if name):
            nodes = _needed([each for each in case.nodes if each is not node], outputs)
            inputs = case.input_names | set(node.output)
            yield replace(case, nodes=nodes, input_names=inputs, output_names=outputs)


def _needed(nodes, outputs):
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(names_read(node))
            kept.append(node)
    return kept[::-1]


def listing(case):
    lines = [f"opset {case.opset}, outputs {', '.join(case.output_names)}"]
    for name, array in case.sources.items():
        kind = "input" if name in case.inputs else "constant"
        numbers = " ".join(f"{x:.5g}" if "f" in array.dtype.str else str(x) for x in array.flat[:6])
        if array.size > 6:
            numbers += f" ... from {np.min(array):.3g} to {np.max(array):.3g}"
        lines.append(f"{name}: {kind} {array.dtype}{list(array.shape)} {numbers}")
    return "\n".join(f"  {line}" for line in (*lines, *_node_lines(case.nodes)))


def _node_lines(nodes):
    for node in nodes:
        attributes = [
            f"{each.name}={' '.join(str(helper.get_attribute_value(each)).split())[:60]}"
            for each in node.attribute
            if not each.HasField("g")
        ]
        arguments = ", ".join([*node.input, *attributes])
        yield f"{', '.join(node.output)} = {node.domain and 'ort.'}{node.op_type}({arguments})"
        for graph in subgraphs(node):
            yield f"  ({', '.join(each.name for each in graph.input)}) =>"
            yield from (f"    {line}" for line in _node_lines(graph.node))
