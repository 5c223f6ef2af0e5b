"""Under one config file, each command takes the model that the one before it wrote.

Beside each such model is a note of what it was made from, so that an outdated one is never used.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from aoe.config import Config
from aoe.errors import option_error
from aoe.files import write_file

_SUFFIXES = {"optimize": ".optimized.onnx", "quantize": ".int8.onnx", "compile": ".aoem"}
_STEPS_BEFORE = {"optimize": (), "quantize": ("optimize",)}


class Chosen(NamedTuple):
    path: str
    made_by: str | None
    """The command that wrote it; None for the config's own model."""
    skipped: list[str]
    """The commands that have a section in the file, but have not run."""


def default_output(config: Config, command: str, model: str) -> str:
    name = Path(model).name
    stem = next((name.removesuffix(s) for s in _SUFFIXES.values() if name.endswith(s)), None)
    folder = Path(config.located(config.files.save_dir))
    return str(folder / f"{stem or Path(name).stem}{_SUFFIXES[command]}")


def model_for(config: Config, command: str, original: str) -> Chosen:
    lineage, made_by, skipped = [original], None, []
    if original.endswith(_SUFFIXES["quantize"]):
        return Chosen(original, None, [])
    for step in _STEPS_BEFORE.get(command, ("optimize", "quantize")):
        path, settings = default_output(config, step, original), _settings(config, step)
        if Path(path).resolve() == Path(original).resolve():
            continue
        note = _read_note(path) if Path(path).is_file() and Path(original).is_file() else None
        if note is None:
            skipped += [step] * bool(settings[step])
        elif any(note == _note(source, settings) for source in reversed(lineage)):
            lineage.append(path)
            made_by = step
        elif settings[step] or not note.get(step):  # Else the step's section has been removed.
            raise option_error(
                "config",
                f"{path} was made from another model, or under other settings than {config.path} "
                f"now has. Run `aoe {step}` again, or delete that file.",
            )
    return Chosen(lineage[-1], made_by, skipped)


def note_origin(config: Config, command: str, source: str, output: str) -> None:
    """Only what is written in the usual place joins the chain."""
    if config.path and output == default_output(config, command, source):
        note = _note(source, _settings(config, command))
        write_file(_note_of(output), json.dumps(note, indent=2).encode())


def _settings(config: Config, step: str) -> dict[str, Any]:
    """The keys that shape the step's result. Those of `build` can change freely afterwards."""
    if step == "optimize":
        return {step: config.optimize.model_dump(mode="json", exclude_unset=True)}
    inputs = {
        name: keys
        for name, each in config.inputs.items()
        if (keys := each.model_dump(mode="json", exclude_defaults=True, exclude={"shape"}))
    }
    return {step: config.quant.model_dump(mode="json", exclude_unset=True), "inputs": inputs}


def _note_of(model: str) -> Path:
    return Path(model).with_suffix(".origin.json")


def _note(source: str, settings: dict[str, Any]) -> dict[str, Any]:
    with open(source, "rb") as file:
        return {"source_sha256": hashlib.file_digest(file, "sha256").hexdigest()} | settings


def _read_note(model: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(_note_of(model).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
