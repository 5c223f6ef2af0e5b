"""Rules of your own: `aoe optimize --model m.onnx --output n.onnx --rules examples/rules.py`."""

from aoe.rewrites.rule import rule


@rule("Max")
def max_to_relu(net, node):
    """Make Relu of Max(x, 0)."""
    if len(node.inputs) != 2:
        return None
    x, floor = node.inputs
    if x.dtype == "float32" and floor.is_constant and floor.shape == () and floor.array == 0:
        return net.add("Relu", x)
    return None
