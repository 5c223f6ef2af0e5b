"""The contest on a real device, between a few candidates and the device's untuned choice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from aoe.kernels.runner import Failure, Timing

CANDIDATES = 5
MARGIN = 1.03
"""A smaller gain may be noise, or that of a record which was ignored and so never checked."""

_Candidate = TypeVar("_Candidate")


@dataclass(frozen=True, slots=True)
class Contest(Generic[_Candidate]):
    """A contest's result. With no winner, `us` is the untuned time."""

    winner: _Candidate | None
    us: float
    untuned_us: float
    outcomes: list[Timing | Failure]
    """Those of each candidate, in order."""


def hold_contest(
    measure: Callable[[_Candidate | None], Timing | Failure],
    candidates: Sequence[_Candidate],
    untuned_us: float,
) -> Contest[_Candidate]:
    """Time each candidate. The fastest wins if it beats None, the untuned choice, a second time.

    The winner gets the slower of its two times, and the untuned choice the faster.
    """
    outcomes = [measure(candidate) for candidate in candidates]
    timed = sorted((o.us, place) for place, o in enumerate(outcomes) if isinstance(o, Timing))
    for first_us, place in timed:
        if first_us * MARGIN > untuned_us:
            break
        untuned, again = measure(None), measure(candidates[place])
        if isinstance(untuned, Timing):
            untuned_us = min(untuned_us, untuned.us)
        if isinstance(again, Failure):
            outcomes[place] = again
        elif (us := max(first_us, again.us)) * MARGIN <= untuned_us:
            return Contest(candidates[place], us, untuned_us, outcomes)
    return Contest(None, untuned_us, untuned_us, outcomes)
