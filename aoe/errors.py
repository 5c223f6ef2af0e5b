"""The errors that users see. Each message names the cause and the fix."""


class AoeError(Exception):
    """Base of every error that `aoe` raises on purpose."""

    exit_status = 1


class InputError(AoeError):
    """An option, a model, a chip file or an input tensor is not acceptable."""

    exit_status = 2


class BankError(AoeError):
    """The tune bank cannot be read or written."""


class TuningError(AoeError):
    """Some operators could not be tuned. The others are in the bank."""
