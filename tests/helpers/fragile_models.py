"""Small models that float16 gets wrong, by an overflow or by lost digits."""

import numpy as np
from model_builders import ModelBuilder, run_onnxruntime


def overflowing(scale=3e4, rows=4):
    """The stream grows past float16's range between two matmuls, and is scaled back."""
    b = ModelBuilder()
    node = b.node
    x = node("MatMul", b.input("x", [rows, 32]), b.weight(32, 32, scale=0.2), name="first")
    x = node("Mul", node("Tanh", x, name="tanh"), b.weight(32, scale=10), name="gain")
    x = node("Mul", x, b.constant(np.full(32, scale), "float32"), name="grow")
    x = node(
        "Div", node("Abs", x, name="abs"), b.constant(np.full(32, 3e4), "float32"), name="shrink"
    )
    return b.model(node("MatMul", x, b.weight(32, 16, scale=0.2), name="last"))


def rows_of(count=4, seed=0):
    return {"x": np.random.default_rng(seed).normal(size=(count, 32)).astype("float32")}


def random_chain(seed, width=64):
    """Return six nodes, of which two overflow or cancel, and an input for them."""
    b = ModelBuilder(seed=seed)
    x = b.input("x", [256, width])

    def vector(size):
        return b.constant(b.random.uniform(size, 2 * size, width), "float32")

    def harmless(x):
        if b.random.random() < 0.5:
            return b.node("MatMul", x, b.weight(width, width, scale=width**-0.5))
        return b.node(b.random.choice(["Tanh", "Softsign"]), x)

    forth, back, size = [("Add", "Sub", 60), ("Add", "Sub", 500), ("Mul", "Div", 3e4)][seed % 3]
    # A scale right after a matmul would be folded into it, and be safe.
    x = b.node("Mul", b.node("Tanh", x), vector(3)) if forth == "Mul" else harmless(x)
    x = b.node(forth, x, amount := vector(size))
    x = b.node(b.random.choice(["Abs", "Relu"]), x)
    x = harmless(b.node(back, x, amount))
    x = x if forth == "Mul" else b.node("Mul", x, vector(1))
    return b.model(x), {"x": b.random.normal(size=(256, width)).astype("float32")}


def error_of(compiled, model, inputs):
    """The largest error as a share of the largest output, straight from ONNX Runtime."""
    [(name, expected)] = run_onnxruntime(model, inputs).items()
    error = np.abs(compiled.run(inputs)[name] - expected).max() / np.abs(expected).max()
    return np.nan_to_num(error, nan=np.inf)
