"""A run from its config to its result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vmc.config.inputs import read_inputs
from vmc.config.reading import Source, from_toml, name_of, read_config, to_toml
from vmc.errors import InputError
from vmc.io.files import check_output
from vmc.parallel.resources import claim_resources
from vmc.parallel.world import world

if TYPE_CHECKING:
    from vmc.config.plan import Plan
    from vmc.io.result import Result
    from vmc.parallel.communicator import Communicator


def start() -> Communicator:
    """Join the job, take this rank's threads and GPU, and turn on float64.

    `solve` and `VariationalState` do so themselves. Call it first in a script that imports
    NetKet or computes with JAX before them. The result has `rank` and `size`.
    """
    claim_resources()
    from vmc.parallel.communicator import communicator

    return communicator()


def solve(config: Source, *, overrides: Sequence[str] = (), fresh: bool = False) -> Result:
    """Run a config, given as a path or a dict, and return the same result on every rank.

    Args:
        config: The config. Under mpirun, rank 0's is used.
        overrides: Settings such as "run.steps=100", as for `--set`.
        fresh: Move an earlier run in the output folder aside.

    Raises:
        InputError: The input is bad. Nothing has been written.
        DivergedError: The optimisation gave numbers that are not finite.
    """
    with world().aborting():
        plan = prepare(config, overrides, fresh)
        from vmc.execution import execute

        return execute(plan)


def check(config: Source, overrides: Sequence[str] = ()) -> str:
    """Return the resolved config, under comments that describe the run. Write nothing."""
    with world().aborting():
        plan = prepare(config, overrides, fresh=True)
        from vmc.config.summary import summary

        lines = "\n".join(summary(plan)).splitlines()
        return "".join(f"# {line}\n" for line in lines) + "\n" + to_toml(plan.config)


def prepare(source: Source, overrides: Sequence[str] = (), fresh: bool = False) -> Plan:
    """Read and check everything, and build the parts of the run."""
    ranks = world()
    claim_resources()
    config = from_toml(ranks.from_root(lambda: to_toml(read_config(source, overrides))))
    inputs = read_inputs(config, ranks)
    ranks.from_root(lambda: check_output(Path(str(config.output)), fresh))

    # JAX loads only now: it takes seconds, and must find the threads and device chosen.
    comm = start()
    from vmc.config.plan import make_plan

    try:
        return make_plan(config, inputs, comm)
    except InputError as error:
        raise InputError(f"{name_of(source)}: {error}") from error.__cause__
