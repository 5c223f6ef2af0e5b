"""Predicts what keeping some nodes costs and cures, and proposes cheap sets, with no run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import fsum
from typing import TypeAlias

from aoe.passes.precision import Origins
from aoe.precision.roundings import Culprits

Kept: TypeAlias = frozenset[Origins]
"""The nodes that a search has added to `keep_dtype`."""


@dataclass
class Forecast:
    """An additive model of time and of error. Each proposal is a greedy weighted set cover."""

    widens: Mapping[Origins, Collection[Origins]]
    """Each node that can be kept, in running order, with all that become exact if it is."""
    extra_us: Mapping[Origins, float]
    """How much longer each node takes when it is exact. It is never 0."""
    overflows: Collection[Culprits] = ()
    """The roundings that every proposal removes, if it can."""
    noise: Mapping[Culprits, float] = field(default_factory=dict)
    """The variance that each rounding adds to the outputs' error."""

    def price(self, kept: Kept) -> float:
        """Return the microseconds that keeping these nodes adds."""
        return fsum(self.extra_us[node] for node in self._exact(kept))

    def noise_left(self, kept: Kept) -> float:
        """Return the variance of the roundings that remain."""
        return _left(self.noise, self._exact(kept))

    def overflows_left(self, kept: Kept) -> int:
        """Return how many of `overflows` remain."""
        exact = self._exact(kept)
        return sum(not culprits <= exact for culprits in self.overflows)

    def proposal(
        self, noise_limit: float, start: Kept = frozenset(), banned: Collection[Origins] = ()
    ) -> Kept:
        """Add to `start` cheap nodes that remove the overflows, and the noise above the limit."""
        overflows = dict.fromkeys(self.overflows, 1.0)
        safe = self._covered(overflows, 0, start, banned)
        kept = self._covered(self.noise, noise_limit, safe, banned)
        return self._trimmed(kept, kept - start, noise_limit)

    def _trimmed(self, kept: Kept, added: Kept, noise_limit: float) -> Kept:
        """Drop each added node that later choices have made needless, the costliest first."""
        cover = Counter(each for node in kept for each in self.widens[node])
        overflows, noise = _by_culprit(self.overflows), _by_culprit(self.noise)
        room = max(noise_limit - self.noise_left(kept), 0)

        def undone(by_culprit: Mapping[Origins, list[Culprits]], node: Origins) -> set[Culprits]:
            lost = (each for each in self.widens[node] if cover[each] == 1)
            touched = (culprits for each in lost for culprits in by_culprit[each])
            return {culprits for culprits in touched if all(cover[each] for each in culprits)}

        in_order = [node for node in self.widens if node in added]
        for node in sorted(in_order, key=lambda node: -self.price(frozenset([node]))):
            more_noise = fsum(self.noise[culprits] for culprits in undone(noise, node))
            if more_noise <= room and not undone(overflows, node):
                kept, room = kept - {node}, room - more_noise
                cover.subtract(self.widens[node])
        return kept

    def _exact(self, kept: Iterable[Origins]) -> set[Origins]:
        return {node for each in kept for node in self.widens[each]}

    def _covered(
        self,
        weights: Mapping[Culprits, float],
        limit: float,
        start: Kept,
        banned: Collection[Origins],
    ) -> Kept:
        """Add the node that removes the most weight for its price, until `limit` is reached."""
        kept, exact, cured_by = set(start), self._exact(start), _by_culprit(weights)

        def offer(node: Origins) -> tuple[float, float]:
            new = {each for each in self.widens[node] if each not in exact}
            touched = {culprits for each in new for culprits in cured_by[each]}
            removed = fsum(weights[culprits] for culprits in touched if culprits - exact <= new)
            return removed, fsum(self.extra_us[each] for each in new)

        neighbours = defaultdict[Origins, set[Origins]](set)
        offers = {node: offer(node) for node in self.widens if node not in banned}
        for node in offers:
            for each in self.widens[node]:
                for other in {each}.union(*cured_by[each]):
                    neighbours[other].add(node)
        while (excess := _left(weights, exact) - limit) > 0:
            worth = {n: min(gain, excess) / price for n, (gain, price) in offers.items() if gain}
            if not worth:
                break
            kept.add(best := max(worth, key=worth.__getitem__))
            exact.update(self.widens[best])
            for node in set[Origins]().union(*(neighbours[each] for each in self.widens[best])):
                offers[node] = offer(node)
        return frozenset(kept)


def _left(weights: Mapping[Culprits, float], exact: set[Origins]) -> float:
    return fsum(weight for culprits, weight in weights.items() if not culprits <= exact)


def _by_culprit(roundings: Iterable[Culprits]) -> defaultdict[Origins, list[Culprits]]:
    found = defaultdict[Origins, list[Culprits]](list)
    for culprits in roundings:
        for node in culprits:
            found[node].append(culprits)
    return found
