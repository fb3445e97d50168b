"""The README's plot: the energy of the 6x6 J1-J2 model against time, beside NetKet's.

python -m benchmarks.accuracy.defaults j1j2_6x6 --keep FOLDER
python -m benchmarks.speed.convergence netket FOLDER
python -m benchmarks.speed.convergence plot FOLDER docs/convergence.svg
"""

import json
import sys
import time
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks.references import RECORDS
from benchmarks.speed.race_worker import NETKET_MODELS, accurate_driver
from vmc.cli.report.axes import colour
from vmc.io.history import read_history

CASE = RECORDS["j1j2_6x6"]
N_POINTS, STEPS_OF_THE_SCHEDULES = 14, 800
TITLES = {"its RBMSymm": "NetKet, RBMSymm", "our CNN": "NetKet, with vmc's CNN"}


def run_netket(folder: Path, name: str) -> None:
    """Store the seconds and the energy of each step. As for vmc, compiling does not count."""
    import netket as nk

    driver = accurate_driver(name, CASE.system["j"][1], STEPS_OF_THE_SCHEDULES)
    driver.run(2, show_progress=False)
    started, rows = time.monotonic(), list[tuple[float, float]]()
    while time.monotonic() - started < 60 * CASE.minutes:
        log = nk.logging.RuntimeLog()
        driver.run(1, out=log, show_progress=False)
        rows.append((time.monotonic() - started, float(log.data["Energy"].Mean[-1].real)))
        (folder / f"{name}.json").write_text(json.dumps(rows))


def curve(seconds: np.ndarray, energies: np.ndarray) -> tuple[list[float], list[float]]:
    """Return minutes and relative errors, as means over equal stretches of time."""
    edges = np.searchsorted(seconds, np.linspace(seconds[0], seconds[-1], N_POINTS + 1)[1:-1])
    minutes, errors = (np.split(each, edges) for each in (seconds / 60, 1 - energies / CASE.lowest))
    return [part.mean() for part in minutes], [part.mean() for part in errors]


def plot(folder: Path, target: str) -> None:
    """Draw the runs that the folder has. The curve of vmc begins where its search ends."""
    axes = Figure(figsize=(6, 3), layout="constrained").subplots()
    run = folder / "j1j2_6x6-0" / "out"
    history, result = (
        read_history(run / "metrics.h5"),
        json.loads((run / "result.json").read_text()),
    )
    seconds = history["wall_seconds"] + 60 * CASE.minutes - history["wall_seconds"][-1]
    axes.semilogy(*curve(seconds, history["energy"].real), color=colour(0), label="vmc")
    last = 1 - result["energy"]["mean"] / CASE.lowest, result["energy"]["error"] / abs(CASE.lowest)
    axes.errorbar(CASE.minutes, *last, fmt="o", color=colour(0), label="vmc, as measured")
    for index, name in enumerate(NETKET_MODELS, 1):
        if (path := folder / f"{name}.json").exists():
            rows = np.array(json.loads(path.read_text()))
            axes.semilogy(*curve(*rows.T), color=colour(index), label=TITLES[name])
    axes.set(xlabel="Minutes", ylabel="Relative error of the energy", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "vmc"}):
        axes.figure.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["netket", folder, *names]:
            for name in names or NETKET_MODELS:
                run_netket(Path(folder), name)
        case ["plot", folder, target]:
            plot(Path(folder), target)
        case _:
            sys.exit(__doc__)
