"""Tries a range of seeds, and counts what came of them."""

import faulthandler
import traceback
from collections import Counter
from dataclasses import dataclass, field

from differential.cases import case_of
from differential.judge import Verdict, judge
from differential.shrink import listing, shrink
from differential.subjects import SUBJECTS

CPU_EVERY = 41
"""`cpu` needs the C compiler, so it gets one graph in this many. A prime meets every operator."""
KNOWN_MISSES = {
    (10387, "optimize"): "a Reshape is given an open size that is 0",
    (17963, "optimize"): "a Reshape is given an open size that is 0",
    (10515, "npu32"): "an exact matmul loses a sum of 1e-12 beside terms near 1",
}
"""Differences that have been looked into, and stay."""
_SECONDS_FOR_A_SEED = 600


@dataclass
class Survey:
    verdicts: Counter = field(default_factory=Counter)
    """By subject and verdict."""
    redrawn: Counter = field(default_factory=Counter)
    operators: Counter = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    misses: list[int] = field(default_factory=list)
    """The seeds of the known misses."""

    def add(self, other):
        self.verdicts += other.verdicts
        self.redrawn += other.redrawn
        self.operators += other.operators
        self.faults += other.faults
        self.misses += other.misses

    def summary(self):
        lines = [f"{'':52}" + "".join(f"{name:>9}" for name in SUBJECTS)]
        for verdict in Verdict:
            counts = "".join(f"{self.verdicts[name, verdict]:9}" for name in SUBJECTS)
            lines.append(f"{verdict.value:52}{counts}")
        if self.misses:
            lines.append(f"The known misses are seeds {', '.join(map(str, self.misses))}.")
        lines.append(f"{len(self.operators)} operators. Nodes drawn again, as undefined:")
        lines += [f"{count:7} {reason}" for reason, count in self.redrawn.most_common()]
        return "\n".join(lines)


def subjects_of(seed):
    return [name for name in SUBJECTS if name != "cpu" or seed % CPU_EVERY == 0]


def survey(seeds, subjects=None):
    """Judge each seed's graph. A fault comes with its seed and a reduced graph."""
    result = Survey()
    for seed in seeds:
        case, reduced = case_of(seed), None
        result.redrawn += case.redrawn
        result.operators.update(case.operators())
        for subject in subjects or subjects_of(seed):
            finding = judge(case, subject)
            result.verdicts[subject, finding.verdict] += 1
            is_known = finding.is_fault and (seed, subject) in KNOWN_MISSES
            if is_known or finding.verdict == Verdict.UNDERFLOW:
                result.misses.append(seed)
            if is_known or not finding.is_fault:
                continue
            if reduced and (again := judge(reduced, subject)).verdict == finding.verdict:
                result.faults[-1] += f"\n  Also on {subject}: {again.detail[:100]}"
                continue
            reduced, finding = shrink(case, subject, finding)
            result.faults.append(f"Seed {seed} on {subject}: {finding.detail}\n{listing(reduced)}")
    return result


def survey_watched(seed, subjects):
    """Survey one seed in a process of its own, which says where it crashed or hung, and ends."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(_SECONDS_FOR_A_SEED, exit=True)
    try:
        return survey([seed], subjects)
    except Exception:  # noqa: BLE001 (a long run goes on)
        return Survey(faults=[f"Seed {seed} broke the test itself:\n{traceback.format_exc()}"])
