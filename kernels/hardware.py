"""A target's capacities and rates, as plain data."""

from dataclasses import dataclass, field
from math import inf


@dataclass(frozen=True, slots=True)
class Channel:
    """A path for bytes, with a fixed latency and a bandwidth. By default it is free."""

    start_us: float = 0
    gb_per_s: float = inf

    def us(self, nbytes: int) -> float:
        """Return the microseconds that moving `nbytes` takes."""
        return self.start_us + nbytes / self.gb_per_s / 1e3


@dataclass(frozen=True, slots=True)
class Roofline:
    """The peak rates, which no schedule can beat."""

    multiply_adds_per_us: float
    bytes_per_us: float
    cached_bytes: int = 0
    """Traffic up to this size may stay in a cache from one inference to the next."""

    def bound(self, multiply_adds: int, dram_bytes: int) -> float:
        """Return the microseconds that this work and this traffic take at the peak rates."""
        uncached = max(dram_bytes - self.cached_bytes, 0)
        return max(multiply_adds / self.multiply_adds_per_us, uncached / self.bytes_per_us)


@dataclass(frozen=True, slots=True, kw_only=True)
class Hardware:
    """What the compiler must know of a machine to plan a model and to add up its time."""

    cores: int
    clock_mhz: float = 0
    """It is 0 where it is not known."""
    memory_bytes: int
    """The room for a model's weights and tensors."""
    cache_bytes: int = 0
    """The room for tensors that stay on the chip between kernels."""
    inference_us: float = 0
    """What the host spends to start one inference and to wait for its end."""
    tensor_us: float = 0
    """What the host spends on each input and output of an inference, besides moving it."""
    dram: Channel = field(default_factory=Channel)
    """A lower bound on the cost of any kernel, given the bytes that it moves to and from DRAM."""
    host: Channel = field(default_factory=Channel)
    """The crossing to a host region and back, given the bytes of its inputs and results."""
    link: Channel | None = None
    """The path between the host and the target. None if they share their memory."""

    def transfer_us(self, nbytes: int) -> float:
        """Return the microseconds that a tensor takes to cross between the host and the target."""
        return self.link.us(nbytes) if self.link else 0
