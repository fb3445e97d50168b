"""Write a SLURM or PBS script that runs a config to its end, over as many jobs as it takes."""

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

from vmc.cli import batch_scripts
from vmc.cli.run import count
from vmc.errors import InputError
from vmc.job import entry
from vmc.parallel import library
from vmc.parallel.interrupts import parse_walltime
from vmc.parallel.world import world

_SUBMITTERS = {"slurm": "sbatch", "pbs": "qsub"}
# SLURM's default MaxArraySize allows no higher index.
_MOST_TASKS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("config", help="a TOML file")
    add("--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="as for `run`")
    add("--scheduler", choices=_SUBMITTERS, type=str.lower, help="the one found here, or slurm")
    add("--nodes", type=count, default=1, help="1 unless set")
    add("--ranks-per-node", type=count, default=1, help="a node's cores or GPUs; 1 unless set")
    add("--gpus", action="store_true", help="give each rank a GPU")
    add("--card", help="as --gpus, but plan for an h100, an a100, or a GPU with so many GiB")
    add(
        "--walltime", default="01:00:00", metavar="HH:MM:SS", help="of each job; an hour unless set"
    )
    add("--array", action="store_true", help="write a job array, with a task for each point")
    add(
        "--max-tasks",
        type=count,
        default=_MOST_TASKS,
        help=f"the largest array that the site takes; {_MOST_TASKS} unless set",
    )
    add("--account", type=_plain, help="the project to charge")
    add("--queue", type=_plain, help="the queue, or SLURM's partition")
    add("--script", type=Path, help="the file to write; the config's name with .slurm or .pbs")


def execute(options: argparse.Namespace) -> int:
    """Run the command and return its exit code."""
    given = entry.read(options.config, options.set)
    has_gpus = options.gpus or options.card is not None or given.run.device == "gpu"
    if has_gpus and given.run.device == "cpu":
        raise InputError("The job asks for GPUs, but run.device is 'cpu'. Drop one of them.")
    if options.array and given.scan is None:
        raise InputError("--array is for a config with a [scan].")
    # A slip should show now, and not after a night in the queue.
    card = (options.card or "h100") if has_gpus else None
    from vmc.job.sizing import count_tasks, size_job

    size = size_job(
        options.config, options.set, card, options.nodes, options.ranks_per_node, options.array
    )
    if world().is_root:
        print(*size.lines, sep="\n", file=sys.stderr)
    settings = [*options.set, *size.settings]
    if has_gpus and given.run.device != "gpu":
        # The job then ends at once if it finds no card, rather than crawl on its few cores.
        settings.append("run.device=gpu")
    n_tasks = min(count_tasks(given), options.max_tasks) if options.array else None
    world().from_root(
        lambda: _write_script(options, settings, has_gpus, size.gib_per_rank, n_tasks)
    )
    return 0


def _write_script(
    options: argparse.Namespace, settings: list[str], has_gpus: bool, gib: int, n_tasks: int | None
) -> None:
    config = Path(options.config).absolute()
    found = (name for name, program in _SUBMITTERS.items() if shutil.which(program))
    scheduler = options.scheduler or next(found, "slurm")
    is_open_mpi = library.family(library.library_name() or "") == "Open MPI"
    job = batch_scripts.BatchJob(
        name=config.stem,
        command=[sys.executable, "-m", "vmc.run", str(config), *(f"--set={s}" for s in settings)],
        seconds=parse_walltime(options.walltime),
        nodes=options.nodes,
        ranks_per_node=options.ranks_per_node,
        gpus=has_gpus,
        needed_gib=gib,
        n_tasks=n_tasks,
        account=options.account,
        queue=options.queue,
        directory=str(Path.cwd()),
        mpiexec=_mpiexec(),
        slurm_plugin="pmix" if is_open_mpi else "pmi2",
    )
    text = batch_scripts.SCHEDULERS[scheduler](job)
    path = options.script or Path(f"{config.stem}.{scheduler}")
    try:
        if path.exists() and path.read_bytes() != text.encode():
            raise InputError(f"{path} exists, and differs. Remove it, or name another by --script.")
        path.write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Use --script.") from None
    print(text, end="", flush=True)
    command = shlex.join([_SUBMITTERS[scheduler], str(path)])
    print(f"Wrote {path}. Add your site's modules to it, then run: {command}", file=sys.stderr)


def _mpiexec() -> str:
    """A job starts with a clean PATH, which lacks this environment and this shell's modules."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which("mpiexec", path=folders) or "mpiexec"


def _plain(text: str) -> str:
    if not batch_scripts.is_plain(text):
        raise argparse.ArgumentTypeError(f"{text!r} may hold only letters, digits and _.,@+:/-")
    return text
