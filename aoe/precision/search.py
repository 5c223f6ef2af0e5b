"""Searches for the cheapest nodes to keep. A forecast proposes sets, and only a run accepts one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf, sqrt
from typing import Protocol

from aoe.precision.forecast import Forecast, Kept

MAX_TRIALS = 24
"""The sets that one search may run, each on every sample at most."""

_GROWTH_ROUNDS = 3
_BISECTIONS = 6
_PATIENCE = 8
"""The search ends after this many neighbours in a row that are no better."""
_FEW = 8
"""In a set of so few nodes, each is tried without, whatever the forecast says."""
_SMALL_MODEL = 16
"""A model with so few nodes to keep is quick to plan, so every neighbour is tried."""
_LEAST_SAVING = 0.02
_AIM = 0.8
"""A set is grown until its forecast error is this share of the goal."""
_SLACK = 1.5
"""Where the tolerance is out of reach, an error of this many times the least will do."""
_NEGLIGIBLE_SLOWDOWN = 1e-3


class Subject(Protocol):
    """What a search asks of a model. Repeating a question costs nothing."""

    def error(self, kept: Kept, goal: float) -> float:
        """Run the model with these nodes kept, and return its error, or any that is over `goal`."""

    def may_overflow(self) -> bool:
        """Return whether a value that matters is near float16's limit, or beyond it."""

    def time_us(self, kept: Kept) -> float:
        """Return the chip's simulated time with these nodes kept."""

    def forecast(self, failed: Kept | None = None) -> Forecast:
        """Return the forecast, with its noise weighted by where the outputs of `failed` are off."""

    def spread(self) -> float:
        """Return the error that the reference has against itself."""


class Search:
    """Grows a set until it passes, bisects on the noise that it may leave, and tries neighbours."""

    def __init__(self, subject: Subject, goal: float, should_stop: Callable[[], bool]) -> None:
        self._subject, self._goal, self._should_stop = subject, goal, should_stop
        self._errors: dict[Kept, float] = {}
        self._forecast = Forecast({}, {})

    def cheapest(self) -> Kept:
        """Return the cheapest set found within the goal, or else near the least error."""
        if not self._subject.may_overflow() and self._passes(frozenset()):
            return frozenset()
        self._forecast = self._subject.forecast()
        self._grow()
        self._bisect()
        misses, patience = 0, inf if self._is_small else _PATIENCE
        while misses < patience and self._may_go_on():
            best = self._best()
            for neighbour in self._neighbours(best):
                misses = 0 if self._improves(neighbour) else misses + 1
                if misses in (0, patience) or not self._may_go_on():
                    break
            if self._best() == best:
                break
        return self._best()

    @property
    def _is_small(self) -> bool:
        return len(self._forecast.widens) <= _SMALL_MODEL

    def _passes(self, kept: Kept) -> bool:
        self._errors[kept] = self._subject.error(kept, self._goal)
        return self._errors[kept] <= self._goal

    def _rank(self, kept: Kept) -> tuple[int, float, int]:
        return self._forecast.overflows_left(kept), self._subject.time_us(kept), len(kept)

    def _best(self) -> Kept:
        return min((k for k, error in self._errors.items() if error <= self._goal), key=self._rank)

    def _improves(self, kept: Kept) -> bool:
        return self._rank(kept) < self._rank(self._best()) and self._passes(kept)

    def _may_go_on(self) -> bool:
        best, time_us = self._best(), self._subject.time_us
        is_free = time_us(best) <= time_us(frozenset()) * (1 + _NEGLIGIBLE_SLOWDOWN)
        is_done = not best or (is_free and len(best) <= _FEW and not self._is_small)
        return not is_done and len(self._errors) < MAX_TRIALS and not self._should_stop()

    def _grow(self) -> None:
        """Find a set that passes, and relax the goal if none can."""
        kept = self._forecast.proposal(inf)
        if self._passes(kept):
            return
        if (spread := self._subject.spread()) > self._goal:
            self._relax(spread * _SLACK)
        for _ in range(_GROWTH_ROUNDS):
            if self._errors[kept] <= self._goal:
                return
            self._forecast = self._subject.forecast(failed=kept)
            share = min(max((_AIM * self._goal / self._errors[kept]) ** 2, 1e-4), 0.5)
            kept = self._forecast.proposal(self._forecast.noise_left(kept) * share, kept)
            self._passes(kept)
        everything = frozenset(self._forecast.widens)
        if self._errors[kept] > self._goal and not self._passes(everything):
            self._relax(self._subject.error(everything, inf))
            self._relax(min(self._errors.values()) * _SLACK)

    def _relax(self, goal: float) -> None:
        """Set another goal, by which a set that failed on one sample may need the others run."""
        self._goal = goal
        for kept in self._errors:
            self._passes(kept)

    def _bisect(self) -> None:
        """Propose sets afresh, with noise between that of the best and that of a failure."""
        noise_left, low = self._forecast.noise_left, self._forecast.noise_left(self._best())
        failed = (noise_left(kept) for kept, error in self._errors.items() if error > self._goal)
        high = min((noise for noise in failed if noise > low), default=0)
        low = max(low, high * 1e-6)
        for _ in range(_BISECTIONS):
            if high <= low * 1.1 or not self._may_go_on():
                return
            kept = self._forecast.proposal(limit := sqrt(low * high))
            if self._rank(kept) >= self._rank(self._best()) or self._passes(kept):
                low = limit
            else:
                high = limit

    def _neighbours(self, best: Kept) -> Iterator[Kept]:
        """Yield sets that lack one of the costliest nodes, with or without others in its place."""
        forecast, noise = self._forecast, self._forecast.noise_left(best)
        allowed = noise * (self._goal / self._errors[best]) ** 2 if self._errors[best] else noise
        nodes = [node for node in forecast.widens if node in best]
        for node in sorted(nodes, key=lambda node: forecast.price(best - {node}))[:_FEW]:
            rest = best - {node}
            for kept in dict.fromkeys(
                [
                    rest,
                    forecast.proposal(allowed, rest, banned=[node]),
                    forecast.proposal(noise, banned=[node]),
                ]
            ):
                is_safe = forecast.overflows_left(kept) <= forecast.overflows_left(best)
                # The forecast is rough, so a set that it gives twice the allowed error may pass.
                may_pass = forecast.noise_left(kept) <= 4 * allowed
                is_promising = may_pass and self._saves_enough(kept, best)
                if is_safe and kept not in self._errors and (is_promising or len(best) <= _FEW):
                    yield kept
        time_us = self._subject.time_us
        for node in forecast.widens if self._is_small else ():
            # To keep one more can save a conversion.
            if time_us(best | {node}) * (1 + _NEGLIGIBLE_SLOWDOWN) < time_us(best):
                yield best | {node}

    def _saves_enough(self, kept: Kept, best: Kept) -> bool:
        return self._forecast.price(kept) <= self._forecast.price(best) * (1 - _LEAST_SAVING)
