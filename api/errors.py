"""Why a request is refused, beyond bad input."""

from aoe.errors import AoeError


class RefusalError(AoeError):
    status: int


class NotFoundError(RefusalError):
    status = 404


class ConflictError(RefusalError):
    status = 409


class TooLargeError(RefusalError):
    status = 413


class MediaTypeError(RefusalError):
    status = 415


class QueueFullError(RefusalError):
    status = 429


class OutageError(RefusalError):
    """The database cannot be used just now. Workers wait for it, and clients try again."""

    status = 503
