"""Open sizes: whole numbers that are not known until a model runs.

A `Size` is a polynomial in *atoms*: symbols, floor divisions, minima and maxima. Arithmetic keeps
it in a canonical form, and gives a plain int whenever the result is one.

- `==` compares forms. Sizes that differ may still be equal in some run, as `n` and 1 may.
- `<` and truth are decided from the bounds, or raise `OpenSizeError`. So does any use as an int.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd, prod
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from aoe.kernels.errors import OpenSizeError

UNBOUNDED = 2**31 - 1
"""The upper bound of a symbol whose range has no top."""


@dataclass(frozen=True)
class Symbol:
    """A size that each run gives a value, from `low` to `high`."""

    name: str
    low: int
    high: int
    nominal: int
    """The size that estimates and reports are for: the top of the range, if it has one."""

    @property
    def size(self) -> int:
        return _of_atom(self)

    def __str__(self) -> str:
        return f"'{self.name}'" if " " in self.name else self.name


@dataclass(frozen=True)
class Quotient:
    """A floor division. It is 0 in a run whose divisor is 0."""

    dividend: int
    divisor: int


@dataclass(frozen=True)
class Extreme:
    """The larger or the smaller of two sizes."""

    is_max: bool
    first: int
    second: int


@dataclass(frozen=True)
class Narrowed:
    """A size that a model's conditions keep within closer bounds than its form shows."""

    size: int
    low: int
    high: int


Atom: TypeAlias = Symbol | Quotient | Extreme | Narrowed
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]
Sizes: TypeAlias = Mapping[str, int]
"""The value of each symbol in one run, by its name."""

if TYPE_CHECKING:
    # A size stands wherever a shape has an int. Only type checkers take it for one, so that code
    # which needs its value fails loudly.
    _Extent = int
else:
    _Extent = object


class Size(_Extent):
    """A sum of products of atoms. Make one by arithmetic on `Symbol.size`."""

    __array_ufunc__ = None  # numpy's scalars then leave arithmetic to this class.
    terms: Terms
    _hash: int

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_terms, (dict(self.terms),)  # Another process hashes strings differently.

    def __repr__(self) -> str:
        return spelled(self, _in_python)

    def __format__(self, _: str) -> str:
        return repr(self)

    def __add__(self, other: int) -> int:
        return _add(self, _operand(other))

    def __mul__(self, other: int) -> int:
        return _multiply(self, _operand(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return _multiply(self, -1)

    def __sub__(self, other: int) -> int:
        return self + -_operand(other)

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return _floor_divide(self, _operand(other))

    def __rfloordiv__(self, other: int) -> int:
        return _floor_divide(_operand(other), self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __le__(self, other: int) -> bool:
        if surely_at_most(self, other):
            return True
        if surely_at_most(other + 1, self):
            return False
        raise OpenSizeError(f"only a run can tell whether {self} exceeds {other}")

    def __lt__(self, other: int) -> bool:
        return self <= other - 1

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __ge__(self, other: int) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __abs__(self) -> int:
        return largest(self, -self)

    def _refuse(self, *_: object) -> NoReturn:
        raise OpenSizeError(f"the size {self} is not known until the model runs")

    __index__ = __int__ = __float__ = __round__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __divmod__ = __rdivmod__ = _refuse

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value, or wider bounds than those."""
        lows, highs = zip(_termwise_bounds(self), *_correlated_bounds(self), strict=True)
        return max(lows), min(highs)

    @cached_property
    def nominal(self) -> int:
        """The value at every symbol's nominal size."""
        return substituted(self, lambda symbol: symbol.nominal)


def is_open(*extents: object) -> bool:
    """Return whether any of these is a `Size`."""
    return Size in map(type, extents)


def bounds(extent: int) -> tuple[int, int]:
    return extent.bounds if isinstance(extent, Size) else (extent, extent)


def nominal(extent: int) -> int:
    """Return the value that estimates are for. Nothing that must be right may depend on it."""
    return extent.nominal if isinstance(extent, Size) else extent


def surely_at_most(a: int, b: int) -> bool:
    """Return whether the bounds show that `a <= b` in every run."""
    return bounds(b - a)[0] >= 0


def surely_less(a: int, b: int) -> bool:
    return bounds(b - a)[0] > 0


def may_be_equal(a: int, b: int) -> bool:
    low, high = bounds(a - b)
    return low <= 0 <= high


def largest(a: int, b: int) -> int:
    """Return `max(a, b)`, which may be open."""
    return _extreme(a, b, is_max=True)


def smallest(a: int, b: int) -> int:
    """Return `min(a, b)`, which may be open."""
    return _extreme(a, b, is_max=False)


def narrowed(extent: int, low: int, high: int) -> int:
    """Return a size that is taken to lie within these bounds, as a condition must ensure."""
    if low == high:
        return low
    return _of_atom(Narrowed(extent, low, high)) if isinstance(extent, Size) else extent


def terms_of(extent: int) -> Terms:
    """Return each product of atoms with its coefficient. The constant's product is empty."""
    if isinstance(extent, Size):
        return extent.terms
    return (((), extent),) if extent else ()


def operands_of(atom: Atom) -> tuple[int, ...]:
    match atom:
        case Quotient():
            return atom.dividend, atom.divisor
        case Extreme():
            return atom.first, atom.second
        case Narrowed():
            return (atom.size,)
    return ()


def atoms_in(extent: int) -> Iterator[Atom]:
    """Yield the atoms of a size, each after those inside it."""
    for monomial, _ in terms_of(extent):
        for atom in monomial:
            for operand in operands_of(atom):
                yield from atoms_in(operand)
            yield atom


def symbols_in(*extents: int) -> list[Symbol]:
    """Return the symbols that these sizes depend on, in the order in which they appear."""
    atoms = (atom for extent in extents for atom in atoms_in(extent))
    return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, Symbol)))


def evaluate(extent: int, sizes: Sizes) -> int:
    """Return the value of a size in one run."""
    return substituted(extent, lambda symbol: sizes[symbol.name])


def substituted(extent: int, value_of: Callable[[Symbol], int]) -> int:
    """Return a size with each symbol replaced by a number, or by another size."""

    def atom_value(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return value_of(atom)
        first, *rest = (substituted(operand, value_of) for operand in operands_of(atom))
        if isinstance(atom, Quotient):
            return 0 if rest[0] == 0 else first // rest[0]
        if isinstance(atom, Extreme):
            return _extreme(first, rest[0], is_max=atom.is_max)
        return narrowed(first, atom.low, atom.high)

    if not isinstance(extent, Size):
        return extent
    return sum(prod(map(atom_value, atoms), start=factor) for atoms, factor in extent.terms)


def spelled(extent: int, spell: Callable[[Atom], str]) -> str:
    """Return a size as a sum of products, in any language that `spell` writes an atom in."""
    text = ""
    for atoms, factor in sorted(terms_of(extent), key=lambda term: (term[1] < 0, not term[0])):
        number = [] if atoms and abs(factor) == 1 else [str(abs(factor))]
        sign = (" - " if text else "-") if factor < 0 else (" + " if text else "")
        text += sign + " * ".join([*number, *map(spell, atoms)])
    return text or "0"


def _in_python(atom: Atom) -> str:
    match atom:
        case Quotient():
            texts = (f"({each})" if " " in str(each) else str(each) for each in operands_of(atom))
            return f"({' // '.join(texts)})"
        case Extreme():
            return f"{'max' if atom.is_max else 'min'}({atom.first}, {atom.second})"
        case Narrowed():
            return f"({atom.size})"
    return str(atom)


def _operand(other: object) -> int:
    if type(other) is int or isinstance(other, Size):
        return other
    if isinstance(other, Integral):
        return int(other)
    raise OpenSizeError("an open size takes part only in the arithmetic of whole numbers")


@lru_cache(maxsize=4096)
def _order(atom: Atom) -> tuple[str, str]:
    return _in_python(atom), repr(atom)


def _of_terms(factors: Mapping[Monomial, int]) -> int:
    kept = [(atoms, factor) for atoms, factor in factors.items() if factor]
    if not any(atoms for atoms, _ in kept):
        return factors.get((), 0)
    size: Size = object.__new__(Size)
    # By degree and then by name, which is an order that long division can rely on.
    size.terms = tuple(sorted(kept, key=lambda term: (-len(term[0]), list(map(_order, term[0])))))
    size._hash = hash(size.terms)
    return size


def _of_atom(atom: Atom) -> int:
    return _of_terms({(atom,): 1})


def sum_of(terms: Iterable[tuple[Iterable[Atom], int]]) -> int:
    """Return the sum of products of atoms, each with its coefficient."""
    factors: dict[Monomial, int] = defaultdict(int)
    for atoms, factor in terms:
        factors[tuple(sorted(atoms, key=_order))] += factor
    return _of_terms(factors)


@lru_cache(maxsize=16384)
def _add(a: int, b: int) -> int:
    return sum_of((*terms_of(a), *terms_of(b)))


@lru_cache(maxsize=16384)
def _multiply(a: int, b: int) -> int:
    return sum_of((x + y, m * n) for x, m in terms_of(a) for y, n in terms_of(b))


@lru_cache(maxsize=4096)
def _floor_divide(dividend: int, divisor: int) -> int:
    if isinstance(divisor, Size):
        exact = _exact_quotient(dividend, divisor)
        return _of_atom(Quotient(dividend, divisor)) if exact is None else exact
    if divisor < 0:
        return -dividend // -divisor
    factors = dict(terms_of(dividend))
    whole, constant = divmod(factors.pop((), 0), divisor)
    whole += _of_terms({atoms: n // divisor for atoms, n in factors.items() if n % divisor == 0})
    left = {atoms: factor for atoms, factor in factors.items() if factor % divisor}
    common = gcd(divisor, *left.values())
    rest = _of_terms({atoms: n // common for atoms, n in left.items()}) + constant // common
    divisor //= common
    low, high = bounds(rest)
    if low // divisor == high // divisor:
        return whole + low // divisor
    for inner, factor in _linear_atoms(rest):
        if factor == 1 and isinstance(inner, Quotient) and not is_open(inner.divisor):
            widened = inner.dividend + (rest - _of_atom(inner)) * inner.divisor
            return whole + widened // (inner.divisor * divisor)
    return whole + _of_atom(Quotient(rest, divisor))


def _exact_quotient(dividend: int, divisor: Size) -> int | None:
    """Divide one polynomial by another, or return None if that leaves a remainder."""
    (leading, leading_factor), quotient = divisor.terms[0], 0
    while dividend != 0:
        monomial, factor = terms_of(dividend)[0]
        atoms = list(monomial)
        for atom in leading:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % leading_factor:
            return None
        part = sum_of([(atoms, factor // leading_factor)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


def _extreme(a: int, b: int, *, is_max: bool) -> int:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == is_max else b
    return _of_atom(Extreme(is_max, *sorted((a, b), key=repr)))


def _linear_atoms(extent: int) -> list[tuple[Atom, int]]:
    return [(atoms[0], factor) for atoms, factor in terms_of(extent) if len(atoms) == 1]


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol | Narrowed):
        return atom.low, atom.high
    (low, high), (other_low, other_high) = map(bounds, operands_of(atom))
    if isinstance(atom, Extreme):
        pick = max if atom.is_max else min
        return pick(low, other_low), pick(high, other_high)
    if other_low > 0:
        corners = [n // divisor for n in (low, high) for divisor in (other_low, other_high)]
        return min(corners), max(corners)
    reach = max(-low, high)
    return (0 if min(low, other_low) >= 0 else -reach), reach


def _termwise_bounds(size: Size) -> tuple[int, int]:
    least = most = 0
    for atoms, factor in size.terms:
        low = high = factor
        for ends in map(_atom_bounds, atoms):
            corners = [a * b for a in (low, high) for b in ends]
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most


def _correlated_bounds(size: Size) -> Iterator[tuple[int, int]]:
    """Yield bounds that see through one atom, and so know that `n - 2 * (n // 2)` is 0 or 1."""
    if sum(bool(atoms) for atoms, _ in size.terms) < 2:
        return
    for atom, factor in _linear_atoms(size):
        rest = size - factor * _of_atom(atom)
        if isinstance(atom, Quotient) and not is_open(divisor := atom.divisor):
            low, high = bounds(rest * divisor + factor * atom.dividend)
            slack = -factor * (divisor - 1)
            yield -(-(low + min(slack, 0)) // divisor), (high + max(slack, 0)) // divisor
            return
        if isinstance(atom, Extreme):
            lows, highs = zip(*(bounds(rest + factor * x) for x in operands_of(atom)), strict=True)
            pick = max if atom.is_max == (factor > 0) else min
            yield pick(lows), pick(highs)
            return
