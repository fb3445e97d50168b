"""Peak memory on each rank for an SR step of a transformer, from 1 to 4 ranks."""

import resource
import subprocess
import sys
import tempfile

CONFIG = {
    "system": {"kind": "heisenberg", "lattice": {"kind": "square", "size": 4}, "j": [1, 0.5]},
    "model": {"kind": "vit", "width": 80, "depth": 4},
    "sampler": {"n_samples": 2048, "n_burn_in": 0},
    "optimizer": {"block_size": 0},
}


def step() -> None:
    """Take one step on this rank of a job, and print a row of the table from rank 0."""
    from vmc.algorithms.schedules import Progress
    from vmc.job import entry

    comm = entry.start()
    with tempfile.TemporaryDirectory() as unused:
        plan = entry.prepare(CONFIG | {"output": unused})
    outcome = plan.algorithm.advance(
        plan.algorithm.init(plan.psi), plan.algorithm.controls(Progress(0, 0))
    )
    assert outcome.is_finite
    peak = max(comm.world.gather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)) / 2**20
    if comm.rank == 0:
        sizes = f"{plan.n_parameters:,} | {plan.config.optimizer.qgt} | {peak:.2f}"
        estimate = (
            f"{sum(plan.memory.values()) / 2**30:.2f} | {outcome.metrics['step_seconds']:.0f}"
        )
        print(f"| {comm.size} | {sizes} | {estimate} |", flush=True)


def main(rank_counts: list[str]) -> None:
    """Print a Markdown table."""
    print(
        "| Ranks | Parameters | Form | Peak GiB | Estimate | Seconds |\n|" + "---:|" * 6, flush=True
    )
    for ranks in rank_counts or ["1", "2", "4"]:
        program = "from benchmarks.speed.memory import step; step()"
        subprocess.run(["mpirun", "-n", ranks, sys.executable, "-c", program], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
