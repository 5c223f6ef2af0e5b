"""What can go wrong with stored records."""


class StorageError(Exception):
    """The bank cannot be read or written. The message names the cause and the fix."""


class RecordError(Exception):
    """A line of an export is not a record."""
