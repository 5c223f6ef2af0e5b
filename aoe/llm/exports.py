"""Finds the graphs of a language model among the files of its export."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from aoe.errors import InputError
from aoe.frontend.importer import ModelSource
from aoe.llm.settings import config_paths

_DECODERS = ("decoder_model_merged.onnx", "model.onnx", "decoder_with_past_model.onnx")
"""What optimum calls a graph that decodes, the best first."""
_DECODER = re.compile(r"decoder_(with_past_)?model(_merged)?(?P<variant>.*\.onnx)")


class Export(NamedTuple):
    """A model's graphs. One decoder may serve both stages."""

    prefill: ModelSource
    decode: ModelSource
    encoder: ModelSource | None

    @property
    def paths(self) -> list[Path] | None:
        """Its graphs and the settings beside them, or None if a graph is not in a file."""
        graphs = [each for each in self if each is not None]
        paths = [each for each in graphs if isinstance(each, Path)]
        return [*paths, *config_paths(paths[0].parent)] if paths == graphs else None


def find_export(model: ModelSource, encoder: ModelSource | None) -> Export:
    """Return the graphs in a folder, or a decoder with those of its kind that lie beside it."""
    if isinstance(encoder, str | os.PathLike):
        encoder = Path(encoder).absolute()
    if not isinstance(model, str | os.PathLike):
        return Export(model, model, encoder)
    prefill = decode = _decoder_in(path) if os.path.isdir(path := Path(model).absolute()) else path
    if not (found := _DECODER.fullmatch(decode.name)):
        return Export(prefill, decode, encoder)

    def beside(stem: str) -> Path | None:
        sibling = decode.with_name(stem + found["variant"])
        return sibling if os.path.isfile(sibling) else None

    if not found[2] and os.path.isfile(decode):
        prefill = beside("decoder_model") or prefill
        decode = beside("decoder_with_past_model") or decode
    return Export(prefill, decode, beside("encoder_model") if encoder is None else encoder)


def _decoder_in(folder: Path) -> Path:
    paths = (place / name for place in (folder, folder / "onnx") for name in _DECODERS)
    if (found := next(filter(os.path.isfile, paths), None)) is None:
        raise InputError(
            f"The folder {folder} has none of {', '.join(_DECODERS)}. Name the decoder's file."
        )
    return found
