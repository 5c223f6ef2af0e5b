"""Puts into words how a model did on `sample_input`, for `aoe compile` and `aoe tune`."""

from collections.abc import Iterator, Mapping
from typing import Any

from aoe.options.operator_names import listed


def accuracy_lines(result: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines for a compile's or a tune's JSON, which are none if it had no samples."""
    accuracy, precision = result.get("accuracy"), result.get("precision")
    if not accuracy or not precision:
        return
    start = f"Accuracy on {precision['samples']} sample(s), against ONNX Runtime:"
    if accuracy["max_error"] is None:
        yield f"{start} unknown, as the outputs hold no numbers to compare."
    else:
        verdict = "within" if accuracy["passed"] else "NOT within"
        yield (
            f"{start} the largest error is {accuracy['max_error']:.3%} of the largest output "
            f"({verdict} {precision['tolerance'] * 100:g}%), and the cosine is "
            f"{accuracy['cosine']:.6f}."
        )
    if gears := precision["unchecked_gears"]:
        yield f"Not checked, as no sample fits: gear(s) {listed(gears)}."
    if kept := precision["kept"]:
        yield (
            f"Kept in float32: {len(kept)} node(s), which add {precision['slowdown']:.2%} to the "
            f"simulated time, chosen in {precision['runs']} run(s)."
        )
        path = precision["keep_dtype"]
        yield (
            f"To compile the same model without samples, give --keep_dtype {path}"
            if path
            else f"They are {listed(kept)}. With --output, they are written as a keep_dtype file."
        )
