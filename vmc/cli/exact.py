"""Diagonalise a small discrete system, and print its lowest energies."""

import argparse
import json

from vmc.cli.run import count
from vmc.config.system_tables import MAX_STATES
from vmc.errors import InputError
from vmc.job import entry
from vmc.parallel.world import world


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("config", help="a TOML file, of which only [system] counts")
    add("--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="as for `run`")
    add("--states", type=count, help="how many energies; system.n_states unless set")


def execute(options: argparse.Namespace) -> int:
    """Run the command and return its exit code."""
    if (options.states or 0) > MAX_STATES:
        raise InputError(f"--states is limited to {MAX_STATES}.")
    states = [f"system.n_states={options.states}"] if options.states else []
    config = entry.read(options.config, [*options.set, *states])
    entry.start("cpu")
    from vmc.kinds.systems.building import build_system, read_inputs
    from vmc.systems.diagonalization import lowest_energies

    inputs = read_inputs(config, world())

    def solved() -> list[str]:
        system = build_system(config, inputs)
        energies = lowest_energies(system)
        return [
            f"{system.description}: {system.space.n_states:,} states",
            *system.understood,
            json.dumps({"energies": energies}),
        ]

    lines = world().from_root(solved)
    if world().is_root:
        print(*lines, sep="\n")
    return 0
