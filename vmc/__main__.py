"""`python -m vmc` is the `vmc` command."""

import sys

from vmc.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
