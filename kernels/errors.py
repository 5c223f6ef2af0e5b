"""What can go wrong between a workload and its result."""


class KernelError(Exception):
    """The base of this package's errors."""


class ShapeError(KernelError):
    """The operands do not suit the primitive."""


class UnsupportedError(KernelError):
    """An operation is valid, but the primitives cannot express it."""


class OpenSizeError(UnsupportedError):
    """Something needs the value of a size that is not known until the model runs."""


class ChipError(KernelError):
    """A chip description is missing or invalid."""


class ToolError(Exception):
    """The C compiler is missing or failed, or its code cannot run here. No kernel is at fault."""


class IllegalScheduleError(KernelError):
    """A schedule breaks a rule of the target."""


class EmptySpaceError(KernelError):
    """No schedule of a workload is legal on the target."""


class ProgramError(KernelError):
    """A kernel overflowed a buffer, raced, deadlocked, crashed, hung or computed wrong numbers."""

    @property
    def cause(self) -> str:
        """The kind of fault, by which failures are counted."""
        known = ("overflow", "race", "deadlock", "crash", "hanging")
        kinds = (kind for kind in known if kind in str(self))
        return next(kinds, "wrong results")
