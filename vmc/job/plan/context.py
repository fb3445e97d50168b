"""What a plan takes from beside its config."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vmc.algorithms.callbacks import Callback
from vmc.kinds.systems.building import Inputs
from vmc.parallel.communicator import Communicator
from vmc.phase import Journal
from vmc.state import VariationalState


class Context(NamedTuple):
    """The files, the ranks and the wishes of one job."""

    inputs: Inputs
    comm: Communicator
    n_ranks: int
    """The ranks of this job, or of the one that is planned for."""
    other_run: Callable[[str, str], VariationalState]
    """Loads a path that a key names. All ranks must make the first call for each."""
    journal: Journal = Journal()
    """For the work before the first step."""
    callbacks: Sequence[Callback] = ()
    """The callbacks that are given in Python."""
    searches: bool = True
    """If not, a plan stands for any sector that a search could find, and leaves its keys open."""
    resumes: bool = False
    """If so, the config is complete, and what the run once started from may be gone."""
