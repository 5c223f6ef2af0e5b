"""What a run of a model with dynamic AIPP is given, as the inputs that its plan takes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from aoe.aipp.parameters import run_parameters
from aoe.aipp.settings import Aipp
from aoe.errors import InputError
from aoe.kernels.formats import Array, Shape
from aoe.validation import validated

AippSettings: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | os.PathLike[str]
"""The fields of a static block, or a file of such blocks; one for all images, or one for each."""


def settings_from(given: AippSettings) -> list[Aipp]:
    if isinstance(given, str | os.PathLike):
        from aoe.aipp.config_file import read_aipp

        return read_aipp(os.fspath(given), "aipp")
    blocks = [given] if isinstance(given, Mapping) else given
    if not isinstance(blocks, Sequence) or not all(isinstance(each, Mapping) for each in blocks):
        raise InputError("Give aipp as a dict of AIPP's fields, a list of them, or a file's path.")
    return [validated(Aipp, dict(block), noun="AIPP field") for block in blocks]


def dynamic_inputs(
    name: str, images: Any, blocks: Sequence[Aipp], room: int, shape: Shape
) -> tuple[Array, dict[str, Array]]:
    """The images' bytes, padded to `room`, and the parameters. `shape` is the model's, as NCHW."""
    if len(blocks) not in (1, shape[0]):
        raise InputError(
            f"Input '{name}' has dynamic AIPP and a batch of {shape[0]}, but {len(blocks)} "
            "block(s) of settings were given. Give aipp one for all, or one for each image."
        )
    parameters, needed = run_parameters(list(blocks) * (shape[0] // len(blocks)), shape)
    is_listed = isinstance(images, list | tuple)
    parts = [np.asarray(image).ravel() for image in (images if is_listed else [images])]
    if any(part.dtype != np.uint8 for part in parts):
        raise InputError(f"Input '{name}' takes the images' bytes. Give it uint8.")
    size = sum(part.size for part in parts)
    if needed > room:
        raise InputError(
            f"The AIPP settings need {needed:,} bytes, but max_src_image_size was {room:,}. "
            "Use smaller images, or compile with a larger one."
        )
    if size not in (needed, room):
        raise InputError(
            f"Input '{name}' has {size:,} bytes, but its AIPP settings describe {needed:,}. "
            "Check input_format and src_image_size_w and _h."
        )
    return np.concatenate([*parts, np.zeros(room - size, np.uint8)]), parameters
