"""Joins the programs of several host nodes into one, which is then one session."""

from collections.abc import Sequence
from itertools import chain

import onnx
from onnx import helper

from aoe.frontend.host.onnxruntime_evaluator import load_in_onnxruntime
from aoe.frontend.host.session import SessionError
from aoe.frontend.subgraphs import rename_tensors
from aoe.kernels.ir.graph import HostNode, HostProgram, Node, Value


def join_programs(
    nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]
) -> HostProgram | None:
    """Return one program that runs host nodes in order, or None if ONNX Runtime refuses it."""
    parts = [(node, each) for node in nodes if isinstance(each := node.operation, HostProgram)]
    model = _joined_model(parts, inputs, outputs)
    try:
        load_in_onnxruntime(model)
    except SessionError:
        return None
    members = tuple(HostNode(node.origins[0], each.domain, each.reason) for node, each in parts)
    first = members[0]
    return HostProgram(model.SerializeToString(), first.domain, first.reason, members=members)


def _joined_model(
    parts: Sequence[tuple[Node, HostProgram]], inputs: Sequence[Value], outputs: Sequence[Value]
) -> onnx.ModelProto:
    graph = helper.make_graph([], "host", [], [])
    declared: dict[Value, onnx.ValueInfoProto] = {}
    node_names: set[str] = set()
    for number, (node, program) in enumerate(parts):
        model, names = onnx.ModelProto.FromString(program.model), {}
        ends = chain(
            zip(node.inputs, model.graph.input, strict=True),
            zip(node.outputs, model.graph.output, strict=True),
        )
        for value, info in ends:
            # Names repeat, as where two branches were inlined, so the values tell tensors apart.
            fresh = onnx.ValueInfoProto(name=f"{len(declared)}:{info.name}", type=info.type)
            names[info.name] = declared.setdefault(value, fresh).name
        for weight in model.graph.initializer:
            names[weight.name] = f"{number}/{weight.name}"
            weight.name = names[weight.name]
        [proto] = model.graph.node
        rename_tensors(proto, names)
        if proto.name in node_names:
            proto.name += f"#{number}"
        node_names.add(proto.name)
        graph.node.append(proto)
        graph.initializer.extend(model.graph.initializer)
    graph.input.extend(declared[value] for value in inputs)
    graph.output.extend(declared[value] for value in outputs)
    # Its work is counted from these.
    inner = declared.keys() - {*inputs, *outputs}
    graph.value_info.extend(info for value, info in declared.items() if value in inner)
    return helper.make_model(graph, opset_imports=model.opset_import)
