"""The generators, by family. Importing this fills the table."""

from differential.families import (  # noqa: F401
    attention,
    control,
    elementwise,
    host,
    idioms,
    indexing,
    layers,
    normalization,
    quantization,
    reductions,
    shapes,
)
from differential.families.table import GENERATORS, IDIOMS, grow

__all__ = ["GENERATORS", "IDIOMS", "grow"]
