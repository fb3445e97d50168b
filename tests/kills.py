"""Kills runs at random moments, and compares them with runs that were left alone.

The tests use a short form; `make endurance` runs this file.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path

import numpy as np

from launch import (
    PROGRAMS,
    last_checkpoint,
    metrics_of,
    python,
    result_of,
    succeed,
    write_config,
)

OPTIMIZERS = {
    "sr": {"kind": "sr", "momentum": 0.0},
    "spring": {"kind": "sr", "momentum": 0.9},
    "kfac": {"kind": "kfac", "inversion_interval": 3},
    "adam": {"kind": "adam"},
}


def small_run(folder, optimizer="spring", **run):
    """Return a config whose chains do not divide evenly among 2 or 3 ranks."""
    return {
        "output": str(folder),
        "system": {"kind": "heisenberg", "lattice": {"kind": "chain", "size": [8]}},
        "model": {"kind": "rbm", "alpha": 1, "symmetry": "none"},
        "sampler": {"n_samples": 68, "n_chains": 17},
        "optimizer": dict(OPTIMIZERS[optimizer]),
        "measure": {"n_samples": 272},
        "run": {"steps": 12, "checkpoint_every": 4, "kernels": "jax"} | run,
    }


def random_moment(rng):
    """Return the arguments of doomed.py."""
    kind = rng.random()
    if kind < 0.55:
        return "step-*.h5", rng.randint(1, 2), rng.uniform(0.0001, 0.02)
    if kind < 0.85:
        return "step-*.h5", rng.randint(1, 3), -rng.random()
    return rng.choice(["metrics.h5", "config.toml"]), 1, -rng.random()


def kill(config, ranks, moment):
    done = python(PROGRAMS / "doomed.py", config, *moment, ranks=ranks)
    report = done.stdout + done.stderr
    assert "doomed" in done.stdout, report
    assert done.returncode not in (0, 2, 3), report
    assert "Warning" not in done.stdout, report
    assert "Traceback" not in report, report


def difference(folder, reference):
    """Return the largest difference between two finished runs, which hold each step once."""
    ours, theirs = metrics_of(folder), metrics_of(reference)
    result, expected = result_of(folder), result_of(reference)
    np.testing.assert_array_equal(ours["step"], np.arange(1, expected["steps"] + 1))
    assert (np.diff(ours["wall_seconds"]) > 0).all()
    assert {len(column) for column in ours.values()} == {expected["steps"]}
    assert result["steps"] == expected["steps"]
    gaps = [ours[name] - theirs[name] for name in ("energy", "acceptance", "gradient_norm")]
    return max(np.abs(gaps).max(), abs(result["energy"]["mean"] - expected["energy"]["mean"]))


def endure(place, optimizer, n_kills, n_fixed, rng):
    def config(name):
        tables = small_run(place / name, optimizer, steps=14 * max(n_kills, n_fixed) + 20)
        return write_config(place / f"{name}.toml", tables)

    succeed("-m", "vmc.run", config("alone"), ranks=2)
    for name, count, choices, limit in (
        ("any", n_kills, (1, 2, 3), 1e-6),
        ("two", n_fixed, (2,), 0),
    ):
        n_torn, reached = 0, []
        for _ in range(count):
            moment = random_moment(rng)
            kill(config(name), rng.choice(choices), moment)
            n_torn += moment[0] == "step-*.h5" and moment[2] <= 0
            reached.append(last_checkpoint(place / name))
        succeed("-m", "vmc.run", config(name), ranks=rng.choice(choices))
        gap = difference(place / name, place / "alone")
        print(
            f"{optimizer}: {count} kills on ranks {choices}, {n_torn} inside a checkpoint's write, "
            f"up to step {max(reached)} of {last_checkpoint(place / name)}; difference {gap:.1e}",
            flush=True,
        )
        assert gap <= limit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("optimizers", nargs="*", default=list(OPTIMIZERS))
    parser.add_argument("--kills", type=int, default=30, help="each resumed on 1, 2 or 3 ranks")
    parser.add_argument("--fixed", type=int, default=4, help="kills that keep the rank count")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{place}/cache")
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        for name in options.optimizers:
            Path(place, name).mkdir()
            rng = random.Random(f"{options.seed} {name}")
            endure(Path(place, name), name, options.kills, options.fixed, rng)


if __name__ == "__main__":
    main()
