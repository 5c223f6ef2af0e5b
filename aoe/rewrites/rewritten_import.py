"""Imports a model for a compile, and applies the rules with no weights read."""

from collections.abc import Container, Mapping
from dataclasses import replace

import onnx

from aoe.frontend.importer.model_file import ModelFile
from aoe.frontend.importer.translation import Imported, Outline, apply_edits, translate
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.graph import OPAQUE, Value
from aoe.options.side_files.fusion_switches import Switches
from aoe.rewrites.catalogue import all_rules
from aoe.rewrites.names import USER_CLASS
from aoe.rewrites.net import Net
from aoe.rewrites.nodes import Node, Tensor
from aoe.rewrites.rule import apply_rules

COMPILED_RULES = frozenset(
    {"remove_idle_pools", "remove_idle_moves", "fold_pad"}
    | {"merge_transposes", "merge_reshapes", "merge_slices", "merge_gathers"}
    | {"recognise_layer_norm", "recognise_rms_norm", "recognise_gelu"}
    | {"recognise_rotary", "scale_queries", "group_queries"}
)
"""A compile runs these rules. The importer and the passes do the work of the others.

Chains of moves are merged here as well as in `aoe.passes.simplify`, because the rules that match
attention need the short chains, and run before that pass.
"""


def import_with_rules(
    file: ModelFile,
    outline: Outline,
    input_shapes: Mapping[str, Shape],
    switches: Switches,
    late_nominals: Mapping[str, int] | None = None,
) -> Imported:
    """Import a model, and apply the compiled and the installed rules that `switches` allow."""
    imported = translate(file, outline, input_shapes, late_nominals)
    # Every layer of a decoder computes the same mask. Lowering gives each its own copies of the
    # constants, after which the pass over primitives cannot tell that the masks are equal.
    wanted = COMPILED_RULES | {"merge_repeats"} if file.caches else COMPILED_RULES
    rules = [
        each
        for each in all_rules()
        if each.name in wanted or each.class_ == USER_CLASS
        if switches.allows_rule(*each.switches)
    ]
    net = _net_of(imported.outline, imported.values)
    if not sum(changes for _, changes in apply_rules(rules, net)):
        return imported
    return apply_edits(imported, _outline_of(net, imported.outline, imported.values))


def _net_of(outline: Outline, values: Mapping[str, Value]) -> Net:
    def described(tensor: Tensor) -> Tensor:
        if (value := values.get(tensor.name)) and value.dtype != OPAQUE:
            tensor.dtype, tensor.shape = value.dtype, value.shape
            tensor.load = value.elements if value.is_constant else None
            tensor.sizes = None if value.sizes is None else tuple(value.sizes.flat)
        return tensor

    def describe(node: Node) -> None:
        for tensor in node.outputs:
            described(tensor)

    made = {name for node in outline.proto.graph.node for name in node.output}
    sources = [described(Tensor(name)) for name in values if name not in made]
    newest = onnx.defs.onnx_opset_version()
    return Net(outline.proto, outline.origins, sources, describe, newest, skips_constants=True)


def _outline_of(net: Net, old: Outline, imported: Container[str]) -> Outline:
    source = old.proto.graph
    added = [
        onnx.numpy_helper.from_array(tensor.array, tensor.name)
        for tensor in net.constants()
        if tensor.name not in imported
    ]
    nodes = [node.to_proto() for node in net.nodes]
    graph = onnx.helper.make_graph(nodes, source.name, source.input, source.output, added)
    return replace(
        old,
        proto=onnx.helper.make_model(graph, opset_imports=old.proto.opset_import),
        origins=[node.origins for node in net.nodes],
        newer_operators=net.newer_operators | dict(old.newer_operators),
        size_tensors=net.size_tensors,
    )
