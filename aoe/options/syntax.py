"""Parses the string forms that CANN's tools give to options."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from math import isfinite
from typing import Any, NamedTuple

from aoe.support.validation import Fault

OUTPUT_TYPES = {
    "FP32": "float32",
    "FP16": "float16",
    "DOUBLE": "float64",
    **{
        f"{sign}INT{bits}": f"{sign.lower()}int{bits}"
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}
_SIZE = r"(-?\d{1,19}|\d{1,18}~-?\d{1,18})"


class Range(NamedTuple):
    """The least and the greatest value of an open size. A `high` of None is no limit."""

    low: int
    high: int | None


def entries(text: str, separators: str = ";") -> list[str]:
    """Split the text at any separator, and return the trimmed parts that are not empty."""
    return list(filter(None, map(str.strip, re.split(f"[{separators}]", text))))


def shapes(text: str) -> dict[str, tuple[int | str, ...]]:
    """Parse `NAME:SIZES;...` into a shape for each name. A range, such as "1~8", stays text."""
    parsed: dict[str, tuple[int | str, ...]] = {}
    for entry in entries(text):
        # Split at the last colon, since names such as `input:0` have their own.
        name, _, sizes = map(str.strip, entry.rpartition(":"))
        # A Chinese keyboard types full-width commas and tildes.
        sizes = unicodedata.normalize("NFKC", sizes)
        sizes = re.sub(r"\s*([,~])\s*", r"\1", sizes.removeprefix("[").removesuffix("]").strip())
        if not name or not re.fullmatch(f"({_SIZE}(,{_SIZE})*)?", sizes):
            example = '"x:1,3,224,224;y:1,8"'
            raise Fault("E10002", f"'{entry[:200]}' is not NAME:SIZES; write it like {example}")
        if name in parsed:
            raise Fault("E10002", f"'{name}' is given twice; keep one")
        parsed[name] = tuple(size if "~" in size else int(size) for size in entries(sizes, ","))
    return parsed


def fixed_values(given: Any) -> Any:
    """Parse `NAME=VALUES;...`, or a mapping to numbers or arrays, into flat tuples by name."""
    if isinstance(given, Mapping):
        return {name: _elements(name, value) for name, value in given.items()}
    if not isinstance(given, str):
        return given
    parsed: dict[str, tuple[bool | int | float, ...]] = {}
    for entry in entries(given):
        name, _, values = map(str.strip, entry.rpartition("="))
        if not name or not values:
            example = '"sr=16000;use_cache_branch=true"'
            raise Fault("E10002", f"'{entry[:200]}' is not NAME=VALUE; write it like {example}")
        if name in parsed:
            raise Fault("E10002", f"'{name}' is given twice; keep one")
        parsed[name] = _elements(name, values)
    return parsed


def fixed_values_text(values: Mapping[str, Iterable[object]]) -> str:
    """Write values by name as `fixed_values` reads them."""
    return ";".join(f"{n}={','.join(map(str, each)).lower() or '[]'}" for n, each in values.items())


def _elements(name: str, value: Any) -> tuple[bool | int | float, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(element for item in value for element in _elements(name, item))
    if isinstance(value, str):
        return tuple(_element(name, word) for word in entries(value, r",\[\]"))
    if isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return (value,)
    return (_element(name, str(value)),)


def _element(name: str, word: str) -> bool | int | float:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    if re.fullmatch(r"[-+]?\d{1,40}", word):
        return int(word)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", word) and isfinite(float(word)):
        return float(word)
    raise Fault("E10002", f"'{name}' is given '{word[:80]}'; give a finite number, true or false")


def upper_end(size: int | str) -> int:
    """Return a size itself, or the upper end of a range, which is -1 if it is unbounded."""
    if isinstance(size, int):
        return size
    low, _, high = size.partition("~")
    if not re.fullmatch(_SIZE, size) or not high or -1 != int(high) < int(low):
        raise Fault("E10002", f"'{size}' is not a size or a range; write it like 8, or 1~8")
    return int(high)


def range_of(size: int | str) -> Range | None:
    """Return the values that a range or a -1 allows, or None if there is only one."""
    low = int(size.partition("~")[0]) if isinstance(size, str) else max(size, 0)
    high = upper_end(size)
    return None if low == high else Range(low, None if high == -1 else high)


def numbers(text: str, separators: str = ",") -> tuple[int, ...]:
    """Parse a list of whole numbers."""
    words = entries(text, separators)
    if bad := [word for word in words if not re.fullmatch(r"-?\d{1,18}", word)]:
        raise Fault("E10014", f"'{bad[0][:80]}' is not a whole number; write it like 1,2,4")
    return tuple(map(int, words))


def share(text: str) -> float:
    """Parse `0.02` or `2%`."""
    number = text.strip().removesuffix("%")
    try:
        return float(number) / (100 if "%" in text else 1)
    except ValueError:
        raise Fault("E10014", f"'{text[:80]}' is not a share; write it like 0.02 or 2%") from None


def output_types(text: str) -> dict[str, str]:
    """Parse `output_type` into a dtype for each output. The key "" stands for all outputs."""
    types = {}
    for entry in entries(text):
        output, _, name = map(str.strip, entry.rpartition(":"))
        aliases = {dtype: ours for ours, dtype in OUTPUT_TYPES.items()}
        types[output] = OUTPUT_TYPES[choice(name, OUTPUT_TYPES, aliases)]
    return types


def choice(
    word: str,
    allowed: Iterable[str],
    aliases: Mapping[str, str] | None = None,
    code: str = "E10001",
) -> str:
    """Return the allowed name that a word or alias means, in any letter case, or raise `Fault`."""
    names = list(allowed)
    known = {name.lower(): name for name in names} | dict(aliases or {})
    if found := known.get(word.strip().lower()):
        return found
    nearest = get_close_matches(word[:80].lower(), known, n=1, cutoff=0.75)
    hint = f" (did you mean {known[nearest[0]]}?)" if nearest else ""
    raise Fault(code, f"'{word[:80]}' is not known{hint}; use one of {', '.join(names)}")
