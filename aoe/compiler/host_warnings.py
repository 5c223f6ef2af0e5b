"""Says when the host, and not the target, decides a model's time."""

import logging

DOMINANT_SHARE = 0.5


def host_dominates(host_us: float, total_us: float) -> bool:
    return host_us > DOMINANT_SHARE * total_us


def warn_if_host_dominates(host_us: float, total_us: float, timing: str) -> None:
    """Warn if the host takes most of the time. `timing` says whether it is simulated."""
    if host_dominates(host_us, total_us):
        logging.getLogger("aoe").warning(
            "The host takes %.0f%% of this model's time (%s), and tuning cannot shorten that. "
            "`aoe inspect` says why its nodes run there.",
            100 * host_us / total_us,
            timing,
        )
