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
    """The journal of the work before the first step."""
    callbacks: Sequence[Callback] = ()
    """The callbacks that are given in Python."""
    searches: bool = True
    """Whether searches run. If not, a plan stands for any sector, and leaves its keys open."""
    resumes: bool = False
    """Whether the run resumes: its config is then complete, and its first source may be gone."""
