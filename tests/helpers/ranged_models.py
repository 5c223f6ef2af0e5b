"""Small models of the kinds whose times have a range."""

from model_builders import ModelBuilder


def convolutional(layers=4, channels=64, batch=8, name=None):
    b = ModelBuilder()
    x = b.input("x", [batch, channels, 56, 56])
    for layer in range(layers):
        x = b.conv(x, channels, channels, name=name and f"{name}{layer}")
    return b.model(x)


def transformer(tokens=256, batch=32, width=512):
    """One layer of attention, over as many keys as the evidence has, and two projections."""
    b, heads = ModelBuilder(), width // 64
    x, keys = b.input("x", [batch, tokens, width]), b.input("keys", [batch, heads, 64, 128])
    x = b.node("MatMul", x, b.weight(width, width))
    x = b.node("Reshape", x, b.constant([batch, heads, tokens, 64]))
    x = b.node("Softmax", b.node("MatMul", x, keys))
    x = b.node("Reshape", x, b.constant([batch, tokens, 2 * width]))
    x = b.node("Relu", b.node("MatMul", x, b.weight(2 * width, width)))
    return b.model(b.node("MatMul", x, b.weight(width, width)))
