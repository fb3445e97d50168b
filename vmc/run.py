"""The entry point for mpirun: `python -m vmc.run config.toml`."""

import sys

from vmc.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
