"""Reads all the environment variables. Those of CANN keep their names and their precedence."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from aoe.errors import InputError, option_error

LOG_LEVELS = ("debug", "info", "warning", "error", "null")


def bank_folder(op_bank_path: str | None = None) -> Path:
    given = _folder("TUNE_BANK_PATH") or (op_bank_path and Path(op_bank_path).expanduser())
    return given or _folder("ASCEND_CACHE_PATH", "aoe_data") or _data_folder()


def work_folder() -> Path:
    """Return the folder for checkpoints."""
    return _folder("ASCEND_WORK_PATH", "aoe_checkpoints") or _state_folder() / "checkpoints"


def compile_cache_folder() -> Path:
    given = _folder("ASCEND_CACHE_PATH", "aoe_kernels") or _folder("XDG_CACHE_HOME", "aoe")
    return given or Path(os.path.expanduser("~/.cache/aoe"))


def compile_cache_limits() -> tuple[int | None, float]:
    """Return the cache's size limit in bytes, or None, and the share of it that a trim keeps."""
    megabytes = _number("ASCEND_MAX_OP_CACHE_SIZE", -1, 2**31 - 1)
    percent = _number("ASCEND_REMAIN_CACHE_SIZE_RATIO", 0, 100)
    limit = None if megabytes == -1 else (500 if megabytes is None else megabytes) << 20
    return limit, (50 if percent is None else percent) / 100


def session_cache_folder() -> Path:
    """Return the folder for the compiled models of sessions, which lies beside the kernels'."""
    return compile_cache_folder().with_name("aoe_sessions")


def session_cache_limit() -> int | None:
    """Return that folder's size limit in bytes, or None."""
    megabytes = _number("AOE_SESSION_CACHE_SIZE", -1, 2**31 - 1)
    return None if megabytes == -1 else (10_000 if megabytes is None else megabytes) << 20


def c_compiler() -> tuple[str, ...]:
    """Return the words of the command in `CC`, or () if it is not set."""
    try:
        return tuple(shlex.split(_text("CC")))
    except ValueError:
        raise _bad_value("CC", "a command, with its quotes closed") from None


def cpu_instructions(known: Sequence[str]) -> str | None:
    """Return the instruction set that `AOE_CPU_INSTRUCTIONS` asks for, if any."""
    if (name := _text("AOE_CPU_INSTRUCTIONS").lower()) and name not in known:
        raise _bad_value("AOE_CPU_INSTRUCTIONS", f"one of {', '.join(known)}")
    return name or None


def results_folder() -> Path:
    """Return the folder for `aoe_result_*.json` and `kernel_meta`."""
    return _folder("ASCEND_WORK_PATH") or Path()


def log_folder() -> Path:
    given = _folder("ASCEND_PROCESS_LOG_PATH") or _folder("ASCEND_WORK_PATH", "log")
    return given or _state_folder() / "log"


def log_level() -> str | None:
    level = _number("ASCEND_GLOBAL_LOG_LEVEL", 0, 4)
    return None if level is None else LOG_LEVELS[level]


def logs_to_standard_output() -> bool:
    return _switch("ASCEND_SLOG_PRINT_TO_STDOUT")


def repeat_tune() -> bool:
    """Return whether to search again for workloads that the bank already has."""
    return _switch("REPEAT_TUNE")


def is_profiling() -> bool:
    return _switch("PROFILING_MODE")


def tuning_mode() -> int | None:
    """Return the job type that `aoe.compile` runs before it compiles, if any."""
    return _number("AOE_MODE", 0, 2) or None


def device() -> int:
    """Return the device's number, which only labels logs and dumps."""
    return _number("ASCEND_DEVICE_ID", 0, 1023) or 0


def processes() -> int | None:
    """Return how many processes should search, or None if no variable says."""
    count = _number("TE_PARALLEL_COMPILER", 0, 256)
    return _number("MAX_COMPILE_CORE_NUMBER", 1, 256) if count is None else max(count, 1)


def nodes_with_own_memory() -> list[str]:
    """Return the nodes and types whose results share memory with no other tensor."""
    return _words("OP_NO_REUSE_MEM", ",")


def custom_operator_places() -> list[Path]:
    """Return where to look for custom operators. The variable lists them as `PATH` does."""
    return [Path(os.path.expanduser(word)) for word in _words("ASCEND_CUSTOM_OPP_PATH", os.pathsep)]


def dump_detail() -> int:
    """Return 0 for no graph dumps, 1 for dumps with weights, 2 without, or 3 for only nodes."""
    return _number("DUMP_GE_GRAPH", 0, 3) or 0


def dump_stages(stages: Sequence[str], main: Sequence[str]) -> list[str]:
    """Return the stages whose graphs are to be dumped, by default the `main` ones."""
    levels = {"1": stages, "2": main, "3": stages[-1:], "4": stages[:1]}
    words = _words("DUMP_GRAPH_LEVEL", "|") or ["2"]
    chosen = [levels.get(w) or [s for s in stages if w.lower() in s.lower()] for w in words]
    if not all(chosen):
        raise _bad_value("DUMP_GRAPH_LEVEL", f"1 to 4, or some of {'|'.join(stages)}")
    return [stage for group in chosen for stage in group]


def dump_formats(known: Sequence[str]) -> list[str]:
    """Return the formats in which graphs are to be dumped, by default the first known one."""
    formats = [word.lower() for word in _words("DUMP_GRAPH_FORMAT", "|")]
    if not set(formats) <= set(known):
        raise _bad_value("DUMP_GRAPH_FORMAT", f"some of {'|'.join(known)}")
    return formats or [known[0]]


def dump_folder() -> Path:
    return (
        _folder("DUMP_GRAPH_PATH") or results_folder()
    ) / f"pid_{os.getpid()}_deviceid_{device()}"


def service_folder() -> Path:
    return _folder("ASCEND_WORK_PATH", "aoe_service") or _data_folder() / "service"


def service_setting(name: str) -> str | None:
    """Return the variable for a setting of the service, such as `AOE_TOKEN` for "token"."""
    return _text(f"AOE_{name.upper()}") or None


def _data_folder() -> Path:
    return _folder("XDG_DATA_HOME", "aoe") or Path(os.path.expanduser("~/.local/share/aoe"))


def _state_folder() -> Path:
    return _folder("XDG_STATE_HOME", "aoe") or Path(os.path.expanduser("~/.local/state/aoe"))


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _words(name: str, separator: str) -> list[str]:
    return list(filter(None, map(str.strip, _text(name).split(separator))))


def _folder(name: str, *inside: str) -> Path | None:
    return Path(os.path.expanduser(os.environ[name]), *inside) if _text(name) else None


def _number(name: str, minimum: int, maximum: int) -> int | None:
    if text := _text(name):
        if not (re.fullmatch(r"-?[0-9]{1,18}", text) and minimum <= int(text) <= maximum):
            raise _bad_value(name, f"a whole number from {minimum} to {maximum}")
        return int(text)
    return None


def _switch(name: str) -> bool:
    if (text := _text(name).lower()) not in ("", "true", "false", "1", "0"):
        raise _bad_value(name, "True or False")
    return text in ("true", "1")


def _bad_value(name: str, allowed: str) -> InputError:
    return option_error(None, f"{name} is '{_text(name)}'. Set it to {allowed}.", "EC0012")
