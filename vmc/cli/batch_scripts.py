"""Batch scripts that run a config, and queue themselves again until it has finished."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from vmc.errors import StoppedError

_MOST_RESTARTS = 100
_WARNING_SECONDS = 120
# The SLURM_JOB_ID of one task is also the whole array's, whose requeue would restart all tasks.
_TASK_OF_AN_ARRAY = "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
_GIB_PER_CORE = 2
_SET_UP = "# Load the modules that vmc was installed with here, its MPI above all."


@dataclass(frozen=True)
class BatchJob:
    """What to ask a scheduler for. `account` and `queue` must pass `is_plain`."""

    name: str
    command: Sequence[str]
    seconds: int
    nodes: int
    ranks_per_node: int
    gpus: bool = False
    """Whether each rank gets a GPU."""
    needed_gib: int = 0
    """Of the host's memory, for each rank."""
    account: str | None = None
    queue: str | None = None
    directory: str | None = None
    """Where to run: by default, where the script is submitted."""
    mpiexec: str = "mpiexec"
    """The launcher of vmc's MPI, for PBS."""
    slurm_plugin: str = "pmi2"
    """How vmc's MPI finds its ranks under srun: pmi2 for MPICH's family, pmix for Open MPI."""
    n_tasks: int | None = None
    """For a job array, whose tasks each take some points of a scan."""

    def command_line(self, variable: str) -> str:
        """Return the command, with the variable in which the scheduler numbers an array's tasks."""
        task = f' --task "${variable}" --tasks {self.n_tasks}' if self.n_tasks else ""
        return shlex.join(self.command) + task

    @property
    def walltime(self) -> str:
        """HH:MM:SS"""
        return f"{self.seconds // 3600:02d}:{self.seconds // 60 % 60:02d}:{self.seconds % 60:02d}"

    @property
    def cores_per_rank(self) -> int:
        """A rank that feeds a GPU also compiles for it, which takes several."""
        return 4 if self.gpus else 1

    @property
    def gib_per_rank(self) -> int:
        """The memory to ask for."""
        return max(_GIB_PER_CORE * self.cores_per_rank, self.needed_gib)

    @property
    def label(self) -> str:
        """The name, cut down to what every scheduler takes."""
        return "vmc-" + re.sub(r"[^\w.-]", "_", self.name, flags=re.ASCII)[:60]


def is_plain(text: str) -> bool:
    """Return whether text can stand in a directive, for which schedulers share no quoting."""
    return re.fullmatch(r"\w[\w.,@+:/-]*", text, re.ASCII) is not None


def slurm(job: BatchJob) -> str:
    """Return a script for sbatch."""
    directives = [
        f"--job-name={job.label}",
        f"--nodes={job.nodes}",
        f"--ntasks={job.nodes * job.ranks_per_node}",
        f"--ntasks-per-node={job.ranks_per_node}",
        f"--cpus-per-task={job.cores_per_rank}",
        "--gpus-per-task=1" if job.gpus else None,
        f"--mem-per-cpu={math.ceil(job.gib_per_rank / job.cores_per_rank)}G",
        f"--time={job.walltime}",
        job.account and f"--account={job.account}",
        job.queue and f"--partition={job.queue}",
        f"--signal=USR1@{min(_WARNING_SECONDS, job.seconds // 4)}",
        f"--array=1-{job.n_tasks}" if job.n_tasks else None,
        "--requeue",
        "--open-mode=append",
    ]
    return f"""{_head("#SBATCH", directives)}
cd {shlex.quote(job.directory) if job.directory else '"$SLURM_SUBMIT_DIR"'} || exit 1
{_SET_UP}

# Unless the site has chosen an --mpi option, srun would start ranks that cannot find each other.
if scontrol show config | grep -Eq '^MpiDefault *= *(none|\\(null\\))'; then
    export SLURM_MPI_TYPE="${{SLURM_MPI_TYPE:-{job.slurm_plugin}}}"
fi

# A signal must wait for the compiler, so the run watches the clock too.
job="{_TASK_OF_AN_ARRAY if job.n_tasks else "$SLURM_JOB_ID"}"
: "${{SLURM_JOB_END_TIME:=$(SLURM_TIME_FORMAT=%s squeue -h -j "$job" -o %e)}}"
export SLURM_JOB_END_TIME

# SIGUSR1 goes to the ranks, which write a checkpoint and exit with {StoppedError.exit_code}.
# Killing the others when the first does so would hide that code, so they get a minute.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=60 \\
    {job.command_line("SLURM_ARRAY_TASK_ID")}
status=$?

if [ "$status" -eq {StoppedError.exit_code} ] && \
[ "${{SLURM_RESTART_COUNT:-0}}" -lt {_MOST_RESTARTS} ]; then
    scontrol requeue "$job"
fi
exit "$status"
"""


def pbs(job: BatchJob) -> str:
    """Return a script for the qsub of OpenPBS or PBS Professional."""
    ranks = job.ranks_per_node
    chunk = f"ncpus={ranks * job.cores_per_rank}:mpiprocs={ranks}:ompthreads={job.cores_per_rank}"
    chunk += f":mem={ranks * job.gib_per_rank}gb"
    directives = [
        f"-N {job.label}",
        f"-l select={job.nodes}:{chunk}" + (f":ngpus={ranks}" if job.gpus else ""),
        "-l place=scatter",
        f"-l walltime={job.walltime}",
        job.account and f"-A {job.account}",
        job.queue and f"-q {job.queue}",
        "-S /bin/bash",
        "-j oe",
        "-r y",
        # PBS has no array of a single task.
        f"-J 1-{job.n_tasks}" if (job.n_tasks or 0) > 1 else None,
    ]
    task, again = "", ""
    if job.n_tasks:
        # A task queues an array of itself alone: the second index lies beyond the first step.
        task, again = 'task="${PBS_ARRAY_INDEX:-1}"\n', ' -J "$task-$((task + 1)):2"'
    return f"""{_head("#PBS", directives)}
cd {shlex.quote(job.directory) if job.directory else '"$PBS_O_WORKDIR"'} || exit 1
{_SET_UP}
{task}
# PBS gives no warning before the end, so the run watches the clock: change both wall times.
{shlex.quote(job.mpiexec)} -n "$(wc -l <"$PBS_NODEFILE")" \\
    {job.command_line("task")} --walltime {job.walltime}
status=$?

if [ "$status" -eq {StoppedError.exit_code} ] && \
[ "${{VMC_RESTARTS:-0}}" -lt {_MOST_RESTARTS} ]; then
    qsub{again} -v "VMC_RESTARTS=$((${{VMC_RESTARTS:-0}} + 1))" "$0"
fi
exit "$status"
"""


def _head(prefix: str, directives: Sequence[str | None]) -> str:
    return "#!/bin/bash\n" + "".join(f"{prefix} {line}\n" for line in directives if line)


SCHEDULERS = {"slurm": slurm, "pbs": pbs}
