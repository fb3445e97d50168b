"""Diagonalise a small discrete system, and print its lowest energies and its observables."""

import argparse
import json

from pydantic_core import to_json

from vmc.cli.run import count
from vmc.config.system_tables import MAX_STATES
from vmc.errors import InputError
from vmc.job import entry
from vmc.parallel.world import world


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("config", help="a TOML file: [system], the labels in [model], and [measure] count")
    add("--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="as for `run`")
    add("--states", type=count, help="how many energies; system.n_states unless set")


def execute(options: argparse.Namespace) -> int:
    """Run the command and return its exit code."""
    if (options.states or 0) > MAX_STATES:
        raise InputError(f"--states is limited to {MAX_STATES}.")
    states = [f"system.n_states={options.states}"] if options.states else []
    config = entry.read(options.config, [*options.set, *states])
    entry.start("cpu")
    from vmc.job import exact
    from vmc.kinds.systems.building import read_inputs

    inputs = read_inputs(config, world())

    def solved() -> list[str]:
        lines, result = exact.solved(config, inputs)
        # Strict JSON has null for a number that is not finite.
        return [*lines, json.dumps(json.loads(to_json(result, inf_nan_mode="null")))]

    lines = world().from_root(solved)
    if world().is_root:
        print(*lines, sep="\n")
    return 0
