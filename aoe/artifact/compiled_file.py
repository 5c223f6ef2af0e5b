"""The `.aoem` file: safetensors, with the plan as one JSON document in its metadata."""

from __future__ import annotations

import json
import mmap
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from aoe.artifact.build import Build
from aoe.artifact.build_json import body_of, build_from
from aoe.artifact.mapped_arrays import LARGE_BYTES, WORTH_SPILLING, detached, in_memory, release
from aoe.artifact.recipe import Recipe
from aoe.errors import InputError
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.formats import BFLOAT16, Array
from aoe.kernels.ir.plan import HostStep
from aoe.options.targets import restore_target
from aoe.support.collector import collector_paused
from aoe.support.files import replacing

FORMAT_VERSION = 2
_KEY = "aoem"  # The only key: safetensors would write several in a random order.
_LENGTH_BYTES = 8


def write_builds(builds: Sequence[Build], path: str | os.PathLike[str]) -> None:
    """Write a model's gears to a `.aoem` file. `builds` has the smallest first."""
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}

    def store(array: Array, name: str) -> str:
        if id(array) not in names:
            # Python's buffers, and so the checksum, know no bfloat16.
            stored = array.view(np.uint16) if array.dtype == BFLOAT16 else array
            names[id(array)], arrays[name] = name, stored
        return names[id(array)]

    # The largest gear is the document's body, and the others hang from it.
    bodies = []
    for number, build in enumerate(reversed(builds)):
        prefix = f"gear{number}." if number else ""
        body = body_of(build)
        if build.source:
            from aoe.artifact.source import source_to_stored

            body["source"], parts = source_to_stored(build.source)
            arrays |= parts
        else:
            body["weights"] = [
                store(build.weights[t], f"{prefix}weight.{t}") for t in body["constants"]
            ]
        for position, step in enumerate(build.running_plan.steps):
            if isinstance(step, HostStep):
                arrays[f"{prefix}host.{position}"] = np.frombuffer(step.program.model, np.uint8)
        if build.library:
            arrays[f"{prefix}library"] = np.frombuffer(build.library, np.uint8)
        bodies.append(body)
    recipe = builds[-1].recipe.model_dump(mode="json")
    body = bodies[0] | {"recipe": recipe, "smaller_gears": bodies[1:]}
    document = {
        "version": FORMAT_VERSION,
        "body": body,
        "checksum": _checksum(_text_of(body), arrays),
        # Outside the checksum, since a schedule is checked for what it is: for legality before it
        # runs, and against its recorded time by `verify`, which can then name its node.
        "schedules": [
            dict(schedule) for build in reversed(builds) for schedule in build.schedules.values()
        ],
    }
    contents = safetensors.numpy.save(arrays, {_KEY: _text_of(document)})
    with replacing(path) as file:
        file.write(contents)


@collector_paused()
def read_builds(path: str | os.PathLike[str], *, stays_mapped: bool = False) -> list[Build]:
    """Read the gears of a `.aoem` file, smallest first. Raises `InputError` if it is damaged.

    `stays_mapped` saves a copy. The file may then be replaced or deleted, but not written over.
    """
    try:
        text, arrays = _read_file(path)
        document = json.loads(text)
        if document["version"] > FORMAT_VERSION:
            raise InputError(
                f"{os.fspath(path)} has format version {document['version']}, and this aoe reads "
                f"up to {FORMAT_VERSION}. Upgrade aoe, or compile the model again."
            )
        if not _is_intact(document, text, arrays):
            raise ValueError("checksum")
        body, builds = document["body"], []
        if not restore_target(body["target"]).loader:  # It will not lay them out anew.
            arrays = {name: in_memory(array) for name, array in arrays.items()}
        elif not stays_mapped:
            arrays = detached(arrays)
        recipe, schedules = Recipe.model_validate(body.get("recipe", {})), document["schedules"]
        for number, each in enumerate([body, *body.get("smaller_gears", ())]):
            count, prefix = len(each["kernels"]), f"gear{number}." if number else ""
            builds.append(build_from(each, schedules[:count], arrays, prefix, recipe))
            schedules = schedules[count:]
        if schedules:
            raise ValueError("schedules")
        return builds[::-1]
    except (KernelError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(
            f"{os.fspath(path)} was damaged or changed after it was compiled. Compile it again."
        ) from None


def _read_file(path: str | os.PathLike[str]) -> tuple[str, dict[str, Array]]:
    try:
        with open(path, "rb") as file:  # safetensors does not say why a file cannot be opened.
            with safetensors.safe_open(path, "numpy"):
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            start = _LENGTH_BYTES + int.from_bytes(mapping[:_LENGTH_BYTES], "little")
            header = json.loads(mapping[_LENGTH_BYTES:start])
            if text := (header.pop("__metadata__", None) or {}).get(_KEY):
                return text, {n: _array_in(mapping, start, x) for n, x in header.items()}
    except OSError as error:
        raise InputError(
            f"Cannot read {os.fspath(path)}: {error.strerror or error}. "
            "Name a .aoem file that `aoe compile` wrote."
        ) from None
    except safetensors.SafetensorError:
        pass
    raise InputError(
        f"{os.fspath(path)} is not a compiled model, or it is cut short. "
        "Make one with `aoe compile`; files from other compilers, such as .om, cannot be read."
    )


def _array_in(mapping: mmap.mmap, start: int, entry: Any) -> Array:
    """Return a tensor of a safetensors file. That library would copy even the largest."""
    kind, offset = entry["dtype"], start + entry["data_offsets"][0]
    dtype = "bool" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
    array: Array = np.ndarray(entry["shape"], dtype, mapping, offset)
    return array if array.nbytes >= LARGE_BYTES and array.flags.aligned else in_memory(array)


def _text_of(document: Any) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def _is_intact(document: Any, text: str, arrays: Mapping[str, Array]) -> bool:
    """Return whether the checksum holds. The body is written anew only if its text was changed."""
    as_written = text.removeprefix('{"body":').rpartition(',"checksum":')[0]
    if _checksum(as_written, arrays) == document["checksum"]:
        return True
    return bool(_checksum(_text_of(document["body"]), arrays) == document["checksum"])


def _checksum(body: str, arrays: Mapping[str, Array]) -> int:
    kinds = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    checksum = zlib.crc32(f"[{body},{_text_of(kinds)}]".encode())
    is_large = sum(array.nbytes for array in arrays.values()) >= WORTH_SPILLING
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().data, checksum)
        if is_large:
            release(arrays[name])
    return checksum
