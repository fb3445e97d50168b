"""What the launcher tells a process through its environment, before MPI starts."""

import os
from collections.abc import Mapping
from typing import NamedTuple

MPIRUNS = ("mpirun", "mpiexec", "orterun", "prterun")
"""How the names of MPI's own launchers begin."""


class Launch(NamedTuple):
    """One process's place in the job, in the launcher's words."""

    name: str
    rank: int
    size: int | None


# mpirun comes before srun: inside an allocation its ranks also inherit the variables of
# the SLURM step that started its daemons. SLURM_NTASKS is left out because a batch
# script has it too, where a plain `python` is one process.
_VARIABLES = (
    ("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("a PMI launcher, such as MPICH's mpirun", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_RANK_ONLY_VARIABLES = ("PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "PMI_ID")


def detect_launch(environment: Mapping[str, str] = os.environ) -> Launch | None:
    """Return the launch that this process is part of, or None if it was started alone."""
    for name, rank, size in _VARIABLES:
        if environment.get(size, "").isdigit():
            return Launch(name, int(environment.get(rank, 0)), int(environment[size]))
    for rank in _RANK_ONLY_VARIABLES:
        if environment.get(rank, "").isdigit():
            return Launch("the launcher", int(environment[rank]), None)
    return None
