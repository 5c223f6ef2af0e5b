"""What can go wrong between a workload and its result."""


class KernelError(Exception):
    """Base of this package's errors."""


class ShapeError(KernelError):
    """The operands do not suit the primitive."""


class UnsupportedError(KernelError):
    """A valid operation that the primitives cannot express."""


class ChipError(KernelError):
    """A chip description is missing or invalid."""


class IllegalScheduleError(KernelError):
    """A schedule breaks a rule of the target."""


class EmptySpaceError(KernelError):
    """No schedule of a workload is legal on the target."""


class ProgramError(KernelError):
    """A tile program overflowed a buffer, raced, deadlocked or computed wrong numbers."""

    @property
    def cause(self) -> str:
        """The kind of fault, by which failures are counted."""
        kinds = (kind for kind in ("overflow", "race", "deadlock") if kind in str(self))
        return next(kinds, "wrong results")
