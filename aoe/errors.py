"""The errors that users see. Each message names the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class AoeError(Exception):
    """The base class of every error that `aoe` raises on purpose."""

    exit_status = 1
    code: str | None = None
    """The code that Huawei's ATC gives this kind of error, such as E10001."""


class InputError(AoeError):
    """An option, a model, a chip file or an input tensor is not acceptable."""

    exit_status = 2
    field: str | None = None
    """The option at fault, if it is known."""


class HostError(AoeError):
    """A node failed on the host, most likely for the inputs of the run."""


class BankError(AoeError):
    """The tune bank cannot be read or written."""


class TuningError(AoeError):
    """Some operators could not be tuned. The others are in the bank."""


class ServiceError(AoeError):
    """The service cannot be reached or cannot do what was asked, or a job did not succeed."""


def option_error(name: str | None, message: str, code: str | None = None) -> InputError:
    """Return an `InputError` that names the option at fault, and ATC's code for the fault."""
    error = InputError(message)
    error.field, error.code = name, code
    return error


@contextmanager
def blaming_option(name: str | None, code: str | None = None) -> Iterator[None]:
    """Give this option and code to any `InputError` from the block that names none itself."""
    try:
        yield
    except InputError as error:
        error.code = error.code or (None if error.field else code)
        error.field = error.field or name
        raise
