"""Turns the arguments of ONNX Runtime's session into a model and options."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from aoe.errors import InputError, option_error
from aoe.kernels.cores import usable_cores
from aoe.options import TuningOption, merged_for_compiling, require_one_source, with_bypass_applied

Model: TypeAlias = Path | bytes

PROVIDER = "CPUExecutionProvider"
TARGET = "cpu"

_OWN_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
"""ONNX Runtime's keywords, which steer only how it would have run the model itself."""
FILES_NOT_WRITTEN = ("optimized_model_filepath", "enable_profiling")


def model_from(given: Any) -> Model:
    if isinstance(given, str | os.PathLike):
        return Path(given).absolute()
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if hasattr(given, "SerializeToString"):
        return bytes(given.SerializeToString())
    raise InputError(f"A model is a path, bytes or an onnx.ModelProto, not {type(given).__name__}.")


def options_from(
    sess_options: Any, options: TuningOption | None, fields: Mapping[str, Any]
) -> TuningOption:
    """Return the options of the compile. `ncore` takes precedence over the threads in the other."""
    own = {name: value for name, value in fields.items() if name not in _OWN_KEYWORDS}
    given = with_bypass_applied(merged_for_compiling(options, own))
    require_one_source("the model", given)
    if "soc_version" in given.model_fields_set and given.soc_version.strip().lower() != TARGET:
        message = f"A session runs on {TARGET}. For {given.soc_version}, use aoe.compile."
        raise option_error("soc_version", message)
    for name in (name for name in FILES_NOT_WRITTEN if getattr(sess_options, name, None)):
        warn_once(f"sess_options.{name} writes no file here. See `aoe optimize` and `aoe profile`.")
    threads = min(getattr(sess_options, "intra_op_num_threads", 0), len(usable_cores()))
    cores = {"ncore": threads} if threads > 0 and given.ncore is None else {}
    return given.model_copy(update={"soc_version": TARGET} | cores)


def check_providers(providers: Sequence[Any] | None) -> None:
    """Warn of each provider but the processor's, as ONNX Runtime does of one that it lacks."""
    for entry in [providers] if isinstance(providers, str) else providers or ():
        if (name := entry[0] if isinstance(entry, tuple | list) else entry) != PROVIDER:
            warn_once(f"The provider {name} is not used, as aoe's sessions run on the processor.")


@cache
def warn_once(message: str) -> None:
    logging.getLogger("aoe").warning("%s", message)
