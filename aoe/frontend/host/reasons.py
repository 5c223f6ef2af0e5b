"""Groups the reasons for which nodes are left to the host."""

import re


def without_names(reason: str) -> str:
    """Return why a node is the host's in a form that is the same for others like it."""
    return re.sub(r"(?<!\w)'.*?'(?!\w)", "", reason)
