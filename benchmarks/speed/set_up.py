"""The seconds from a config to a plan, for 10,000 sites: part of `make bench`."""

import tempfile
import time

import vmc
from benchmarks.references import on_lattice

_EXCHANGE = [{"c": 4, "op": "S(i).S(j)", "on": 1}]
SYSTEMS = {
    "heisenberg": on_lattice("heisenberg", "square", [100, 100]),
    "the same as terms": on_lattice(
        "terms", "square", [100, 100], site={"kind": "spin"}, terms=_EXCHANGE
    ),
    "spins 1": on_lattice("heisenberg", "square", [100, 100], s=1),
    "bose_hubbard": on_lattice(
        "bose_hubbard", "square", [100, 100], u=8, n_particles=10**4, n_max=3
    ),
}


def main() -> None:
    """Print a row for each system."""
    vmc.start()
    from vmc.job import entry
    from vmc.kinds.systems.building import Inputs, build_system

    print("| 100x100 sites | The system (s) | The whole plan (s) |\n|---|---:|---:|")
    for name, system in SYSTEMS.items():
        with tempfile.TemporaryDirectory() as unused:
            config, times = {"system": system, "output": unused}, [time.perf_counter()]
            build_system(entry.read(config, ()), Inputs(None, {}))
            times.append(time.perf_counter())
            entry.prepare(config)
        print(
            f"| {name} | {times[1] - times[0]:.1f} | {time.perf_counter() - times[1]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
