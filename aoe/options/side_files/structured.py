"""Reads YAML or JSON as plain data: dicts with text keys, lists, text, numbers, bools and None."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

import yaml

from aoe.options.side_files.text import reading

MAX_CHARACTERS = 1 << 16
MAX_VALUES = 20_000
"""The limit counts every alias written out, since a few nested ones can stand for billions."""

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {
    _TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "merge")
}


def read_structured(option: str, path: str) -> Any:
    """Return the file's data, or None for an empty YAML file. Errors name it as `option`."""
    with reading(option, path, "Correct the file.") as text:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
        if path.lower().endswith(".json"):
            return json.loads(text, object_pairs_hook=_without_repeats)
        return _parse_yaml(text)


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key '{key}' is given twice")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """Reads numbers as meant. YAML 1.1 takes 010 for 8, 1:30 for 90, and 1e-3 for text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if re.fullmatch(r"[-+]?[0-9]+", value):
            return _TAG + "int"
        if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", value):
            return _TAG + "float"
        return tag if tag.removeprefix(_TAG) in ("bool", "null", "merge") else _TAG + "str"


_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


def _parse_yaml(text: str) -> Any:
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        is_tab = mark and text[mark.index : mark.index + 1] == "\t"
        problem = "YAML takes spaces here, not a tab" if is_tab else error.problem
        raise ValueError(f"line {mark.line + 1}: {problem}" if mark else problem) from None
    except yaml.YAMLError:
        raise ValueError("it has a control character") from None
    except (LookupError, TypeError):
        raise ValueError("a value does not fit its tag") from None


def _check_nodes(root: yaml.Node) -> None:
    """Refuse tags and too many values. Mark every key as text, so `on:` and `1:` stay as typed."""
    waiting, seen = [root], 1
    while waiting:
        node = waiting.pop()
        if node.tag not in _PLAIN_TAGS:
            raise ValueError(
                f"line {node.start_mark.line + 1}: tags are not read, as in {node.tag}"
            )
        if isinstance(node, yaml.ScalarNode):
            continue
        children = node.value if isinstance(node, yaml.SequenceNode) else _values_of(node)
        waiting += children
        seen += len(children)
        if seen > MAX_VALUES:
            raise ValueError(f"with its aliases written out, it has over {MAX_VALUES:,} values")


def _values_of(mapping: yaml.Node) -> list[yaml.Node]:
    values = {}
    for key, value in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"line {line}: a key is not a name")  # noqa: TRY004 - the file is at fault
        if key.value in values:
            raise ValueError(f"line {line}: the key '{key.value}' is given twice")
        if key.tag != _TAG + "merge":
            key.tag = _TAG + "str"
        values[key.value] = value
    return list(values.values())
