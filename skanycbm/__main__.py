"""Starts the command line."""

import sys

from skanycbm._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
