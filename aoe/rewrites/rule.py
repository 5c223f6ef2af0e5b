"""What a rule is, and the order in which rules run."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from aoe.rewrites.names import USER_CLASS, switch_names
from aoe.rewrites.net import Net, Rewrite

logger = logging.getLogger("aoe")

_MOST_ROUNDS = 8
"""Keeps the time linear, and ends rules that undo each other."""


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    summary: str
    apply: Callable[[Net], int]
    """Gives the number of changes."""

    @property
    def switches(self) -> tuple[str, ...]:
        return switch_names(self.name)

    @property
    def class_(self) -> str:
        return self.switches[-1]


def rule(*op_types: str, backwards: bool = False) -> Callable[[Rewrite], Rule]:
    """Offer a function each node of these types. `backwards` lets the longest pattern win."""
    if not op_types or not all(isinstance(each, str) for each in op_types):
        raise TypeError('a rule needs operator types, as in @rule("Relu")')

    def make(rewrite: Rewrite) -> Rule:
        return Rule(
            rewrite.__name__,
            _summary(rewrite),
            lambda net: net.sweep(rewrite, op_types, backwards=backwards),
        )

    return make


def net_rule(apply: Callable[[Net], int]) -> Rule:
    return Rule(apply.__name__, _summary(apply), apply)


def _summary(function: object) -> str:
    return (function.__doc__ or "").strip().partition("\n")[0]


def applying(rules: Sequence[Rule], net: Net) -> Iterator[tuple[Rule, int]]:
    """Run the rules in rounds until none fires. Pauses after each, with its count of changes."""
    for _ in range(_MOST_ROUNDS):
        fired = []
        for each in rules:
            if changes := each.apply(net):
                fired.append(each)
            yield each, changes
        if not fired:
            return
    for each in fired:
        if each.class_ == USER_CLASS:
            logger.warning("Rule '%s' never settles. Make it skip its own result.", each.name)
