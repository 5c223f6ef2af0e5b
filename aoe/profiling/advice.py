"""For a slow layer: the evidence of what bounds it, and what to try."""

from __future__ import annotations

from typing import NamedTuple

from aoe.kernels.plan import CONVERSION
from aoe.profiling.profile import Layer, Profile

_WELL_FILLED = 0.6
_BY_BOUND = {
    "host": "Export it as operators that the chip has, or end the model before it with out_nodes.",
    "launch": "It is too small to repay its start. Use a larger batch.",
    "transfer": "Try Fop_format for a format that loads faster, or Fdeeper_opat for other tiles.",
    "unfold": "Strides, narrow images and few channels slow im2col. Try Fop_format.",
    "vector": "Keep it in float16. For Erf and Gelu, op_precision_mode has a faster form.",
    "scalar": "Its tiles are so small that issuing them is the limit. Try Fdeeper_opat.",
    "waiting": "It has too few tiles to overlap its pipes. Try a larger batch, or Fdeeper_opat.",
}


class Advice(NamedTuple):
    evidence: str
    remedy: str


def advice_for(layer: Layer, profile: Profile) -> Advice:
    evidence, remedy = _by_bound(layer, profile)
    if layer.type == CONVERSION:
        remedy = "It only changes a format or a type. Try Fop_format, or input_fp16_nodes."
    elif not layer.is_tuned:
        remedy = "It runs the default schedule. Tune the model first."
    return Advice(evidence, remedy)


def _by_bound(layer: Layer, profile: Profile) -> Advice:
    bound, busy = layer.bound, layer.busy_us
    if bound == "host":
        return Advice("It has no lowering, so it runs on the host.", _BY_BOUND[bound])
    if bound == "DRAM":
        return _of_dram(layer)
    unit = bound if bound in busy else max(busy, key=busy.__getitem__)
    share = f"{busy[unit] / layer.us:.0%} of its time"
    if bound == "cube":
        filled = layer.multiply_adds / profile.peak_multiply_adds_per_us / busy[unit]
        remedy = (
            "It is near the chip's peak, so only less work will help."
            if filled >= _WELL_FILLED
            else "The rest is padding or idle cores. Use sizes in multiples of 16, or Fop_format."
        )
        return Advice(f"The cube is busy for {share}, at {filled:.0%} of the peak rate.", remedy)
    if bound == "vector" and layer.multiply_adds and busy.get("cube"):
        evidence = f"Its fused element-wise steps keep the vector unit busy for {share}."
        return Advice(evidence, f"They outlast the product. {_BY_BOUND[bound]}")
    evidence = {
        "launch": f"Starting it takes {share}.",
        "waiting": f"No unit is busy for more than {share}.",
    }.get(bound, f"The {unit} pipe is busy for {share}.")
    return Advice(evidence, _BY_BOUND[bound])


def _of_dram(layer: Layer) -> Advice:
    are_weights = layer.dram_bytes / 2 < layer.weight_bytes
    kind = "weights" if are_weights else "activations"
    evidence = f"It moves {layer.dram_bytes / 2**20:,.2f} MiB to or from DRAM, mostly {kind}."
    if are_weights:
        return Advice(evidence, "A larger batch would use each weight more often.")
    return Advice(evidence, "To keep them in L2, tune with Fnonhomo_split, or use a smaller batch.")
