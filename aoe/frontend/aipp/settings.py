"""Defines one `aipp_op` block, and checks its crop and padding against the model's image size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from aoe.errors import InputError, option_error

PixelFormat: TypeAlias = Literal["YUV420SP_U8", "RGB888_U8", "XRGB8888_U8", "YUV400_U8"]

_Side = Annotated[int, Field(ge=0, le=4096)]
_Byte = Annotated[int, Field(ge=0, le=255)]
_Weight = Annotated[int, Field(ge=-32768, le=32767)]
_Half = Annotated[float, Field(ge=-65504, le=65504)]

BYTES_PER_PIXEL: dict[PixelFormat, int] = {"RGB888_U8": 3, "XRGB8888_U8": 4, "YUV400_U8": 1}


class Aipp(BaseModel):
    """The settings of one `aipp_op` block, under CANN's field names."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    aipp_mode: Literal["static", "dynamic"] = "static"
    related_input_rank: Annotated[int, Field(ge=0)] = 0
    related_input_name: str = ""
    max_src_image_size: Annotated[int, Field(ge=0, lt=2**31)] = 0
    input_format: PixelFormat | None = None
    src_image_size_w: _Side = 0
    src_image_size_h: _Side = 0

    rbuv_swap_switch: bool = False
    ax_swap_switch: bool = False

    crop: bool = False
    load_start_pos_w: _Side = 0
    load_start_pos_h: _Side = 0
    crop_size_w: _Side = 0
    crop_size_h: _Side = 0

    csc_switch: bool = False
    # The defaults turn YUV into BGR, and real files rely on that.
    matrix_r0c0: _Weight = 298
    matrix_r0c1: _Weight = 516
    matrix_r0c2: _Weight = 0
    matrix_r1c0: _Weight = 298
    matrix_r1c1: _Weight = -100
    matrix_r1c2: _Weight = -208
    matrix_r2c0: _Weight = 298
    matrix_r2c1: _Weight = 0
    matrix_r2c2: _Weight = 409
    input_bias_0: _Byte = 16
    input_bias_1: _Byte = 128
    input_bias_2: _Byte = 128
    output_bias_0: _Byte = 16
    output_bias_1: _Byte = 128
    output_bias_2: _Byte = 128

    mean_chn_0: _Half = 0
    mean_chn_1: _Half = 0
    mean_chn_2: _Half = 0
    mean_chn_3: _Half = 0
    min_chn_0: _Half = 0
    min_chn_1: _Half = 0
    min_chn_2: _Half = 0
    min_chn_3: _Half = 0
    var_reci_chn_0: _Half = 1
    var_reci_chn_1: _Half = 1
    var_reci_chn_2: _Half = 1
    var_reci_chn_3: _Half = 1

    padding: bool = False
    left_padding_size: _Side = 0
    right_padding_size: _Side = 0
    top_padding_size: _Side = 0
    bottom_padding_size: _Side = 0
    padding_value: _Half = 0

    def each(self, prefix: str, count: int) -> list[float]:
        """Return the values of `count` numbered fields, such as `mean_chn_0` and those after it."""
        return [getattr(self, f"{prefix}{number}") for number in range(count)]

    @property
    def channel_order(self) -> list[int]:
        """The position within a source pixel of each channel, after the swaps."""
        if self.input_format == "YUV400_U8":
            return [0]
        if self.input_format == "YUV420SP_U8":
            return [0, 2, 1] if self.rbuv_swap_switch else [0, 1, 2]
        colours = [2, 1, 0] if self.rbuv_swap_switch else [0, 1, 2]
        if self.input_format == "RGB888_U8":
            return colours
        return [*(place + 1 for place in colours), 0] if self.ax_swap_switch else [*colours, 3]


@dataclass(frozen=True, slots=True)
class Extent:
    """One axis of the image: `size` pixels from `start` of `source`, between two paddings."""

    source: int
    start: int
    size: int
    before: int
    after: int

    @property
    def taken(self) -> range:
        return range(self.start, self.start + self.size)


def extents_for(aipp: Aipp, channels: int, height: int, width: int) -> tuple[Extent, Extent]:
    """Return the extents of the rows and the columns.

    Raises `InputError`, naming the field, unless they come to the model's height and width.
    """
    if aipp.input_format is None:
        raise fault("input_format is missing", "Add it, such as `input_format: RGB888_U8`")
    if channels > (given := len(aipp.channel_order)):
        cause = (
            f"input_format {aipp.input_format} gives {given} channel(s), not the model's {channels}"
        )
        raise fault(cause, "Choose another, or check the option input_format")
    if aipp.csc_switch and given == 1:
        raise fault("csc_switch is on, but YUV400_U8 has no colours", "Turn it off")
    rows = _extent(aipp, "h", ("top", "bottom"), height)
    return rows, _extent(aipp, "w", ("left", "right"), width)


def source_shape(aipp: Aipp, rows: Extent, columns: Extent) -> tuple[int, ...]:
    """Return the shape of one source image.

    YUV420SP has half as many rows again, which hold U and V interleaved.
    """
    if aipp.input_format in (None, "YUV420SP_U8"):
        return rows.source * 3 // 2, columns.source
    return rows.source, columns.source, BYTES_PER_PIXEL[aipp.input_format]


def _extent(aipp: Aipp, axis: str, sides: tuple[str, str], wanted: int) -> Extent:
    before, after = (getattr(aipp, f"{side}_padding_size") if aipp.padding else 0 for side in sides)
    inner, source_field = wanted - before - after, f"src_image_size_{axis}"
    source = getattr(aipp, source_field) or inner
    start = getattr(aipp, f"load_start_pos_{axis}") if aipp.crop else 0
    size = (getattr(aipp, f"crop_size_{axis}") or inner) if aipp.crop else source
    if size != inner or inner < 1:
        field = f"crop_size_{axis}" if aipp.crop else source_field
        padded = f" and the padding {before + after}" if aipp.padding else ""
        fix = "Correct it" if aipp.crop else "AIPP does not resize: correct it, or add a crop"
        raise fault(f"{field} is {size}{padded}, but the model takes {wanted}", fix)
    if start + size > source:
        cause = (
            f"load_start_pos_{axis} {start} and the crop of {size} pass {source_field}, {source}"
        )
        raise fault(cause, "Move the crop into the image")
    if aipp.input_format == "YUV420SP_U8" and source % 2:
        raise fault(f"{source_field} is {source}, but YUV420SP_U8 needs it even", "Correct it")
    return Extent(source, start, size, before, after)


def fault(cause: str, fix: str) -> InputError:
    """Return the error for bad AIPP settings."""
    return option_error("insert_op_conf", f"Bad AIPP settings: {cause}. {fix}.", "E10052")
