"""How often a measured time lies in the range that we would state for it, had we never seen it."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from harness import print_table

from aoe.calibration.data_points import DataPoint
from aoe.calibration.errors import equal_weights
from aoe.calibration.evidence import Prediction, factor_of
from aoe.calibration.fit import Estimates, fitted_chips
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.constants import constants_of
from aoe.kernels.npu.evidence import WIDEST_RANGE

BOUNDS = (0.75, 0.90)


class Verdict(NamedTuple):
    """A measured time, and the factor of its range. It has none where we would state none."""

    chip: str
    prediction: Prediction
    factor: float | None

    @property
    def is_inside(self) -> bool:
        return bool(abs(self.prediction.error) <= np.log(self.factor))


def verdict(chip: Chip, judged: Prediction, others: Iterable[Prediction]) -> Verdict:
    """Give a time the range that the others of its kind call for, however few they are."""
    alike = [each for each in others if judged.kind and each.kind == judged.kind]
    factor = factor_of(alike) if alike else np.inf
    return Verdict(chip.name, judged, factor if factor**2 <= WIDEST_RANGE else None)


def nested_verdicts(
    points: Sequence[DataPoint],
    chip: Chip,
    families: Sequence[str],
    predictions: Sequence[Prediction],
) -> list[Verdict]:
    """Judge each family by the errors of the others, in fits that saw neither it nor them.

    There is a fit for each two families, which is too many to simulate. So a family's held-out
    time is scaled by how its estimate changes when the judged family leaves the fit too.
    """
    names = sorted(set(families))
    left_out = [frozenset(each) for count in (1, 2) for each in combinations(names, count)]
    masks = np.array([[family not in each for family in families] for each in left_out])
    fits = list(map(constants_of, fitted_chips(points, chip, masks)))
    columns = {name: np.array([fit[name] for fit in fits]) for name in fits[0]}
    estimates = dict(zip(left_out, Estimates(points, chip)(columns).T, strict=True))

    def unseen_by(judged: str) -> Iterable[Prediction]:
        for at, (family, each) in enumerate(zip(families, predictions, strict=True)):
            if family != judged:
                both, own = estimates[frozenset([family, judged])], estimates[frozenset([family])]
                yield each._replace(simulated_us=each.simulated_us * both[at] / own[at])

    pairs = zip(families, predictions, strict=True)
    return [verdict(chip, each, unseen_by(family)) for family, each in pairs]


def print_coverage(verdicts: Sequence[Verdict]) -> bool:
    """Print the share of times that lie in their range, and return whether it is in bounds."""
    stated = [each for each in verdicts if each.factor]
    groups: dict[tuple[str, str], list[Verdict]] = {}
    for each in stated:
        groups.setdefault((each.chip, each.prediction.kind), []).append(each)

    def shares(group: Sequence[Verdict]) -> list[float]:
        inside = [each.is_inside for each in group]
        weights = equal_weights([(each.chip, each.prediction.model) for each in group])
        return [np.mean(inside), np.average(inside, weights=weights)]

    print("\nMeasured times in the range that was derived without them (bounds 75% and 90%)\n")
    print_table(
        ["chip", "kind", "rows", "median factor", "inside", "with equal weights"],
        (
            [*names, len(group), f"{np.median([each.factor for each in group]):.2f}"]
            + [f"{share:.0%}" for share in shares(group)]
            for names, group in (groups | {("all", ""): stated}).items()
        ),
    )
    unstated = [str(each.prediction.model) for each in verdicts if not each.factor]
    print(f"\n{len(unstated)} row(s) have no range:", ", ".join(dict.fromkeys(unstated)) or "none")
    return all(BOUNDS[0] <= share <= BOUNDS[1] for share in shares(stated))
