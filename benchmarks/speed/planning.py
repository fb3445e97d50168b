"""Times `--check` beside `import netket`, and holds its estimate of a step against a real one.

Both are in CPU seconds of one thread. A step is taken with all of its symmetry, in the first
sector that a search would try, and with fewer samples if it would otherwise take very long.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from vmc.job import entry

_DRIVERS = Path(__file__).parents[2] / "drivers"
# These need a family, or a run that comes first.
_DEPENDENT = "pretrain", "fine_tune", "evaluate_unseen"
_LONGEST_STEP, _SECONDS_OF_STEPS, _MOST_STEPS = 8.0, 2.0, 20


def _cpu_seconds(*arguments: object) -> float:
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


def _step_seconds(config: Path) -> tuple[float, float] | None:
    """Return the estimate and the measurement, unless the run is an evolution."""
    from vmc.algorithms.driver import Budget, train
    from vmc.job.model_check import with_model_checked

    settings = ["optimizer.staged_share=0"]
    plan = entry.checked_parts(config, settings, fresh=True)[-1][1].plan
    if not plan.algorithm.minimises:
        return None
    if (share := _LONGEST_STEP / plan.sharing.seconds_alone) < 1:
        count = max(16, 16 * round(share * plan.algorithm.chains.sampler.n_samples / 16))
        settings += [f"sampler.n_samples={count}", f"sampler.n_chains={min(count, 32)}"]
        plan = entry.checked_parts(config, settings, fresh=True)[-1][1].plan
    algorithm, psi = plan.algorithm, with_model_checked(plan).psi
    state = train(algorithm, algorithm.init(psi, algorithm.chains.scatter()), Budget(2))
    started = time.process_time()
    while state.step < _MOST_STEPS and time.process_time() - started < _SECONDS_OF_STEPS:
        state = train(algorithm, state, Budget(state.step + 1))
    return plan.sharing.seconds_alone, (time.process_time() - started) / (state.step - 2)


def main() -> None:
    """Print a Markdown table."""
    usual = [path for path in sorted(_DRIVERS.glob("*.toml")) if path.stem not in _DEPENDENT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="*", default=usual)
    parser.add_argument("--only", choices=["checks", "steps"])
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    entry.start("cpu")
    unit = min(_cpu_seconds("-c", "import netket") for _ in range(2))
    print(f"`import netket` takes {unit:.1f} s.\n")
    print("| Config | `--check` / import | With `--card h100` | Step (s) | Estimate / step |")
    print("|---|" + "---:|" * 4)
    for config in given.configs:
        cells = [config.stem, "", "", "", ""]
        for place, card in enumerate([(), ("--card", "h100")] * (given.only != "steps"), 1):
            seconds = _cpu_seconds("-m", "vmc.run", config, "--check", "--fresh", *card)
            cells[place] = f"{seconds / unit:.2f}"
        if given.only != "checks" and (found := _step_seconds(config)):
            cells[3:] = f"{found[1]:.3g}", f"{found[0] / found[1]:.2f}"
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
