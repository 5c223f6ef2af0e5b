"""An allocator that gives each block the lowest gap that holds it, in logarithmic time."""

from bisect import bisect_left
from collections.abc import Iterable
from heapq import heappop, heappush


class FirstFit:
    """Endless memory, from which blocks of some known sizes are taken."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._negated_sizes = sorted({-size for size in sizes})
        self._heaps: list[list[tuple[int, int]]] = [[] for _ in range(len(self._negated_sizes) + 1)]
        """A Fenwick tree over the ranks, of the gaps by address. Taken gaps are dropped lazily."""
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        """Each gap's end by its start, and its start by its end."""
        self._top = 0

    def take(self, size: int) -> int:
        """Return the address of a new block."""
        fitting, rank = [], self._rank(size)
        while rank:
            heap = self._heaps[rank]
            while heap and self._ends.get(heap[0][0]) != heap[0][1]:
                heappop(heap)
            fitting += heap[:1]
            rank &= rank - 1
        if not fitting:
            self._top += size
            return self._top - size
        start, end = min(fitting)
        del self._ends[start], self._starts[end]
        if start + size < end:
            self._add_gap(start + size, end)
        return start

    def release(self, start: int, size: int) -> None:
        """Free a block, and join it to the gaps beside it."""
        end = start + size
        if start in self._starts:
            del self._ends[start := self._starts.pop(start)]
        if end in self._ends:
            del self._starts[end := self._ends.pop(end)]
        if end == self._top:
            self._top = start
        else:
            self._add_gap(start, end)

    def _add_gap(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        rank = self._rank(end - start)
        while rank < len(self._heaps):
            heappush(self._heaps[rank], (start, end))
            rank += rank & -rank

    def _rank(self, size: int) -> int:
        """Return the place of the largest size that fits in `size`, from 1 for the very largest."""
        return bisect_left(self._negated_sizes, -size) + 1
