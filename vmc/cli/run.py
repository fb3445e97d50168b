"""Solve the system that a config describes."""

import argparse

from vmc.parallel.world import world


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("config", help="a TOML file")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="SECTION.KEY=VALUE",
        help="override one setting; may be repeated",
    )
    parser.add_argument("--fresh", action="store_true", help="move an earlier run's output aside")
    parser.add_argument(
        "--check",
        action="store_true",
        help="print the resolved settings and a memory estimate, and write nothing",
    )


def execute(options: argparse.Namespace) -> int:
    """Run the command and return its exit code."""
    from vmc import job

    if not options.check:
        job.solve(options.config, overrides=options.set, fresh=options.fresh)
        return 0
    text = job.check(options.config, options.set)
    if world().is_root:
        print(text, end="")
    return 0
