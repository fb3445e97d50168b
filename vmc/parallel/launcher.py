"""What the launcher tells a process through its environment, before MPI starts."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import psutil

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

_PREFIXES_OF_A_LAUNCH = (
    *("PMI", "SLURM_", "HYDRA_", "HYDI_", "PALS_", "ALPS_", "MV2_COMM_WORLD_", "PRTE_"),
    *("OMPI_COMM_WORLD_", "OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix"),
)


def without_a_launch(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for a child, which must not take itself for one of the job's ranks."""
    return {k: v for k, v in environment.items() if not k.startswith(_PREFIXES_OF_A_LAUNCH)}


def detect_launch(environment: Mapping[str, str] = os.environ) -> Launch | None:
    """Return the launch that this process is part of, or None if it was started alone."""
    if "SLURM_PTY_PORT" in environment and _is_typed_into_sruns_shell(environment):
        return None
    for name, rank, size in _VARIABLES:
        if environment.get(size, "").isdigit():
            return Launch(name, int(environment.get(rank, 0)), int(environment[size]))
    for rank in _RANK_ONLY_VARIABLES:
        if environment.get(rank, "").isdigit():
            return Launch("the launcher", int(environment[rank]), None)
    return None


def _is_typed_into_sruns_shell(environment: Mapping[str, str]) -> bool:
    """Under `srun -n 4 --pty bash`, a command inherits the variables of the shell's own step."""
    task = environment.get("SLURM_TASK_PID", "")
    if task == str(os.getpid()):
        return False
    for parent in psutil.Process().parents():
        if parent.name().startswith((*MPIRUNS, "hydra", "orted", "prted")):
            return False
        if str(parent.pid) == task:
            # The tasks of a further srun inherit that port, but have no terminal.
            return parent.terminal() is not None
    return True
