"""Reads `keep_dtype`, `customize_dtypes`, `op_precision_mode` and `modify_mixlist`."""

from __future__ import annotations

import json
import logging
import re

from aoe.options.operator_names import Selection
from aoe.options.precision import Colour, Level, Rule
from aoe.options.side_files.text import json_object, numbered_lines, reading, unquoted

_BY_TYPE = re.compile(r"(?i)optype\s*::\s*")
_CUSTOM_LINE = re.compile(
    r"(?i)(.+?):{1,2}(?:InputDtype:([\w,]*?))?,?(?:OutputDtype:([\w,]*))?(?<![:,]),?"
)
_FLOATS = {
    "float16": False,
    "fp16": False,
    "half": False,
    "float32": True,
    "fp32": True,
    "float": True,
}
_MODES: dict[str, tuple[Level, bool]] = {
    "high_precision": (Level.EXACT, False),
    "enable_float_32_execution": (Level.EXACT, False),
    "enable_hi_float_32_execution": (Level.EXACT, False),
    "high_performance": (Level.HALF, True),
    "super_performance": (Level.HALF, True),
    "keep_fp16": (Level.HALF, False),
}
_LISTS: dict[str, Colour] = {
    "white-list": "white",
    "black-list": "black",
    "gray-list": "gray",
    "grey-list": "gray",
}


def read_keep_dtype(path: str) -> Selection:
    with reading("keep_dtype", path, "Write a node's name, or OpType::TYPE, on each line.") as text:
        lines = [line for _, line in numbered_lines(text)]
    return Selection(
        names=tuple(line for line in lines if not _BY_TYPE.match(line)),
        types=tuple(_BY_TYPE.sub("", line, count=1) for line in lines if _BY_TYPE.match(line)),
    )


def can_be_listed(name: str) -> bool:
    """Return whether a line of a `keep_dtype` file can name this node."""
    is_plain = name.isprintable() and list(numbered_lines(name)) == [(1, name)]
    return is_plain and not _BY_TYPE.match(name)


def keep_dtype_text(kept: Selection) -> str:
    """Return the `keep_dtype` file that selects these nodes. ATC's has no comments."""
    lines = dict.fromkeys([*(f"OpType::{type}" for type in kept.types), *kept.names])
    return "".join(f"{line}\n" for line in lines)


def read_customize_dtypes(path: str) -> list[Rule]:
    fix = "Write lines like fc1::InputDtype:float16,float16,OutputDtype:float32."
    rules = []
    with reading("customize_dtypes", path, fix) as text:
        for number, line in numbered_lines(text):
            found = len(line) < 4096 and _CUSTOM_LINE.fullmatch(
                re.sub(r"\s*([:,])\s*", r"\1", line)
            )
            if not found or found[2] is found[3] is None:
                raise ValueError(f"line {number} has neither InputDtype nor OutputDtype")
            inputs, outputs = (_has_float32(types or "", number) for types in found.group(2, 3))
            level = Level.EXACT if inputs else Level.WIDE if outputs else Level.HALF
            subject = _BY_TYPE.sub("", found[1], count=1)
            rules.append(
                Rule(nodes=_selection_of(subject, is_type=subject != found[1]), level=level)
            )
    return _names_first(rules)


def _has_float32(types: str, line: int) -> bool:
    names = [name.removeprefix("dt_") for name in types.lower().split(",") if name]
    # An integer operand, such as an index, keeps its type in any case.
    if unknown := [n for n in names if n not in _FLOATS and not re.fullmatch(r"u?int\d+|bool", n)]:
        raise ValueError(f"line {line} has the type '{unknown[0]}', not float16 or float32")
    return any(_FLOATS.get(name) for name in names)


def read_op_precision_mode(path: str) -> list[Rule]:
    fix = "Write lines like Gelu=high_performance, under [ByOpType] or [ByNodeName]."
    rules, is_type = [], True
    with reading("op_precision_mode", path, fix) as text:
        for number, line in numbered_lines(text):
            subject, _, mode = map(unquoted, line.rpartition("="))
            if (section := re.sub(r"\s", "", line).lower()) in ("[byoptype]", "[bynodename]"):
                is_type = section == "[byoptype]"
            elif not subject or not mode:
                raise ValueError(f"line {number} is not NAME=MODE, nor a known section")
            elif known := _MODES.get(mode.lower()):
                nodes = _selection_of(subject, is_type=is_type)
                rules.append(Rule(nodes=nodes, level=known[0], may_approximate=known[1]))
            else:
                logging.getLogger("aoe").warning("op_precision_mode: %s has no meaning here.", line)
    return _names_first(rules)


def read_mixlist(path: str) -> list[tuple[str, Colour, bool]]:
    """Return each change as a type, a list, and whether it is added. Removals come first."""
    changes = []
    with reading(
        "modify_mixlist", path, 'Write it like {"black-list": {"to-add": ["Exp"]}}.'
    ) as text:
        for name, edits in json_object(json.loads(text), "it").items():
            if (colour := _LISTS.get(name.replace("_", "-"))) is None:
                raise ValueError(f"'{name}' is not black-list, white-list or gray-list")
            for edit, types in json_object(edits, name).items():
                types = [types] if isinstance(types, str) else types
                if edit.replace("_", "-") not in ("to-add", "to-remove"):
                    raise ValueError(f"'{edit}' is not to-add or to-remove")
                if not isinstance(types, list) or not all(isinstance(each, str) for each in types):
                    raise ValueError(f"'{edit}' is not a list of types")
                changes += [(each.strip(), colour, edit.endswith("add")) for each in types]
    return sorted(changes, key=lambda change: change[2])


def _selection_of(subject: str, *, is_type: bool) -> Selection:
    return Selection(types=(subject,)) if is_type else Selection(names=(subject,))


def _names_first(rules: list[Rule]) -> list[Rule]:
    """Order the rules by precedence: a name beats a type, and a later line an earlier one."""
    return sorted(rules, key=lambda rule: bool(rule.nodes.names))[::-1]
