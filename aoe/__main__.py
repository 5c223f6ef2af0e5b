"""`python -m aoe`, for those who have CANN's `aoe` on their path."""

import sys

from aoe.cli import main

if __name__ == "__main__":
    sys.exit(main())
