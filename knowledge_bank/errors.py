"""The errors of the bank and of its exports."""


class StorageError(Exception):
    """The bank cannot be read or written. The message names the cause and the fix."""


class RecordError(Exception):
    """A line of an export is not a record."""


class NotAnExportError(RecordError):
    """A file is something other than an export, so no one line is at fault."""
