"""Makes symbols of the sizes that only a host node's results reveal, such as a predicted duration.

Without one, all that depends on such a size stays on the host. That is the better place for a few
small steps, as after NonMaxSuppression, so only sizes that reach a matrix product are kept.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx

from aoe.frontend.importer.tensors import Tensors, dtype_name
from aoe.kernels.ir.graph import DTYPES, Graph, HostProgram, Value
from aoe.kernels.ir.primitives import Conv, MatMul
from aoe.kernels.ir.sizes import UNBOUNDED, Symbol, symbols_in

_USUAL_SIZE = 128


@dataclass(frozen=True, slots=True)
class LateSizes:
    """The symbols that an import has made."""

    nominals: Mapping[str, int] | None = None
    """The nominal value of each symbol that may be made, or None to make every one."""
    made: dict[str, Symbol] = field(default_factory=dict)

    def completed(self, name: str, type_: onnx.TypeProto, tensors: Tensors) -> onnx.TypeProto:
        """Return a tensor's type with a symbol for each unknown size, if all may have one."""
        tensor = type_.tensor_type
        sizes = list(map(tensors.size_of, tensor.shape.dim))
        labels = {axis: f"{name}:{axis}" for axis, size in enumerate(sizes) if size is None}
        nominals = (
            dict.fromkeys(labels.values(), _USUAL_SIZE) if self.nominals is None else self.nominals
        )
        is_allowed = labels and all(label in nominals for label in labels.values())
        if not is_allowed or dtype_name(tensor.elem_type) not in DTYPES:
            return type_
        for axis, label in labels.items():
            self.made[label] = Symbol(label, 0, UNBOUNDED, nominals[label])
            sizes[axis] = self.made[label].size
        return tensors.tensor_type(tensor.elem_type, sizes)

    def worth_keeping(self, graph: Graph) -> dict[str, int]:
        """Return the nominals of the symbols of each tensor that a product needs to be ours.

        Its own shapes may have none of them, as when such a tensor is added to a larger one.
        """
        needed: set[Value] = set()
        for node in reversed(graph.nodes):
            is_ours = not isinstance(node.operation, HostProgram)
            if isinstance(node.operation, Conv | MatMul) or (
                is_ours and not needed.isdisjoint(node.outputs)
            ):
                needed.update(node.inputs)
        used = symbols_in(*{size for value in needed for size in value.shape})
        owners = {each.name.rpartition(":")[0] for each in used if each.name in self.made}
        return {n: each.nominal for n, each in self.made.items() if n.rpartition(":")[0] in owners}
