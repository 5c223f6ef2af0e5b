"""Explains the knobs of a schedule, for someone who has not read the manual."""

from __future__ import annotations

import re

from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.workload import Workload

_SLOTS = "With 2, the next is loaded while one is used."

_ON_THE_NPU = {
    r"split_(\d+)": "How many blocks axis {} is split into. Cores share out the blocks.",
    "split_k": "How many blocks the depth is split into. Their sums are added afterwards.",
    "split_group": "How many blocks the groups of channels are split into.",
    r"block_(\d+)": "The extent of a core's block along axis {}.",
    "block_k": "The depth of a core's block.",
    "block_group": "The groups of channels in a core's block.",
    "cores": "How many cores take the blocks.",
    "cell_order": "Blocks are dealt to the cores from the first axis (0) or the last (1).",
    "panel_m": "The blocks of rows in a panel, whose operands are meant to fit L2.",
    "panel_n": "The blocks of columns in a panel, whose operands are meant to fit L2.",
    "panel_order": "A panel's blocks are dealt by diagonals (0), rows (1) or columns (2).",
    "m0": "The rows of a tile of sums.",
    "n0": "The columns of a tile of sums.",
    "k0": "The depth of one cube instruction.",
    "ka": "The depth of the left operand's tile in L1.",
    "kb": "The depth of the right operand's tile in L1.",
    "k_chunk": "The depth after which a core adds its sums to the workspace.",
    "hold_m": "How many tiles of rows stay in L1 with all their depth. 0 streams them.",
    "hold_n": "How many tiles of columns stay in L1 with all their depth. 0 streams them.",
    "n_outer": "1 puts the loop over columns outside the loop over rows.",
    "ub_columns": "The columns that the vector unit finishes at a time.",
    "a_buffers": f"The left operand's tiles in L1. {_SLOTS}",
    "b_buffers": f"The right operand's tiles in L1. {_SLOTS}",
    "l0_buffers": f"The operands' tiles beside the cube. {_SLOTS}",
    "l0b_buffers": f"The right operand's tiles beside the cube. {_SLOTS}",
    "c_buffers": "The tiles of sums. With 2, one leaves while the next is summed.",
    "ub_buffers": "The tiles of results. With 2, one is stored while the next is finished.",
    r"tile_(\d+)": "The extent of the vector unit's tile along axis {}.",
    "buffers": f"The vector unit's tiles. {_SLOTS}",
}

_ON_A_PROCESSOR = {
    "winograd": "The results along a side of a patch of Winograd's convolution. 0 is direct.",
    "streams": (
        "How many streams of weights a product of very few rows reads at once. "
        "For very few columns, 1 makes each result a dot product."
    ),
    "gathers": "1 copies the left operand's rows together first. 0 reads them in place.",
    "pairs": "1 uses Winograd's inner product, with one multiplication for two products.",
    "narrow": "1 keeps the weights in 16 bits, with no loss.",
    "tile_rows": "The rows, or pixels, whose sums stay in registers.",
    "tile_vectors": "The vectors of columns whose sums stay in registers.",
    "block_tiles": "The tiles of rows in a block that is meant to fit a cache.",
    "block_panels": "The tiles of columns in a block that is meant to fit a cache.",
    "block_words": "The depth of a block that is meant to fit a cache.",
    "prefetch": "1 fetches the next weights into the cache while these are used.",
    "row_parts": "How many parts the rows are split into. Threads share out the parts.",
    "column_parts": "How many parts the columns are split into. Threads share out the parts.",
    "strip": "The lines that go through all stages together. With 0, each stage runs whole.",
}


def meaning_of(knob: str, workload: Workload) -> str:
    """Return what a knob of a workload's schedule decides, or "" if that is not known."""
    if isinstance(workload.head.primitive, Handwritten):
        return "The operator's author declared it."
    if staged := re.fullmatch(r"s(\d+)_(.+)", knob):
        return f"Stage {staged[1]}. {meaning}" if (meaning := _meaning(staged[2])) else ""
    return _meaning(knob)


def _meaning(knob: str) -> str:
    for pattern, meaning in (_ON_THE_NPU | _ON_A_PROCESSOR).items():
        if found := re.fullmatch(pattern, knob):
            return meaning.format(*found.groups())
    return ""
