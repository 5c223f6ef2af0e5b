"""ONNX operators in the operator language, by family. Importing a module registers them."""

from aoe.importer.operators import (  # noqa: F401
    activations,
    arithmetic,
    constants,
    indexing,
    matrices,
    normalization,
    reductions,
    resizing,
    shapes,
    windows,
)
