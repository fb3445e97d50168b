"""Random histories of a run's folder. After each event, no finished result may have been lost.

The tests use a few short ones; `make endurance` runs this file.
"""

import argparse
import os
import shutil
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import h5py
import hypothesis
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import vmc
from launch import PROGRAMS, python, write_config

CONFIG = {
    "output": "out",
    "system": {"kind": "ising", "lattice": {"kind": "edges", "file": "ring.txt"}, "h": 1.0},
    "model": {"kind": "jastrow"},
    "sampler": {"kind": "exact"},
}
DOOMED_FILES = ("step-*.h5", "best.h5", "metrics.h5", "config.toml", "result.json*", "*.npz")
FRAGILE_FILES = ("checkpoints/*.h5", "metrics.h5", "parameters.npz")


class Folder(RuleBasedStateMachine):
    n_kills = 0

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.project, self.n_projects = self.root / "0", 1
        self.project.mkdir()
        (self.project / "ring.txt").write_text("0 1\n1 2\n2 3\n3 0\n")
        self.steps, self.rate, self.seed = 4, 0.01, 0
        self.finished = {}
        """The text of each result, with the seed and the learning rate of its last step."""
        self.left_behind = {}

    def teardown(self):
        shutil.rmtree(self.root)

    @property
    def out(self):
        return self.project / "out"

    def config(self):
        run = {"steps": self.steps, "checkpoint_every": 2, "kernels": "jax", "tensorboard": False}
        optimizer = {"kind": "sgd", "learning_rate": self.rate}
        tables = CONFIG | {"seed": self.seed, "run": run, "optimizer": optimizer}
        return write_config(self.project / "c.toml", tables)

    def solve(self, config, **options):
        # A changed seed, or the loss of every checkpoint, is rightly refused.
        with suppress(vmc.InputError):
            steps = vmc.solve(config, **options).steps
            stored = tomllib.loads((self.out / "config.toml").read_text())
            rate = stored["optimizer"]["learning_rate"]
            with suppress(OSError, KeyError), h5py.File(self.out / "metrics.h5") as metrics:
                rate = dict(zip(metrics["step"], metrics["learning_rate"], strict=True))[steps]
            self.finished.setdefault((self.out / "result.json").read_text(), (stored["seed"], rate))

    @initialize()
    def first_run(self):
        self.solve(self.config())
        assert self.finished

    @rule(fresh=st.booleans())
    def run(self, fresh):
        self.solve(self.config(), fresh=fresh)

    @precondition(lambda self: (self.out / "config.toml").exists())
    @rule()
    def resume_by_its_own_config(self):
        self.solve(self.out / "config.toml")

    @rule(name=st.sampled_from(DOOMED_FILES), count=st.integers(1, 2), lost=st.floats(0, 1))
    def kill(self, name, count, lost):
        self.steps += 4
        done = python(PROGRAMS / "doomed.py", self.config(), name, count, f"{-lost:f}")
        assert "Traceback" not in done.stderr, done.stderr
        Folder.n_kills += "doomed" in done.stdout

    @rule(steps=st.sampled_from([0, 2]), rate=st.sampled_from([0.01, 0.02]), seed=st.integers(0, 1))
    def edit_and_run(self, steps, rate, seed):
        self.steps, self.rate, self.seed = self.steps + steps, rate, seed
        self.solve(self.config())

    @rule(keeps_the_original=st.booleans())
    def copy_or_move(self, keeps_the_original):
        new, self.n_projects = self.root / str(self.n_projects), self.n_projects + 1
        if keeps_the_original:
            shutil.copytree(self.project, new)
            self.left_behind |= contents(self.project)
        else:
            self.project.rename(new)
        self.project = new

    @rule(pattern=st.sampled_from(FRAGILE_FILES), kept=st.floats(0, 0.99))
    def truncate(self, pattern, kept):
        for path in sorted(self.out.glob(pattern))[-1:]:
            os.truncate(path, int(kept * path.stat().st_size))

    @invariant()
    def every_result_is_beside_the_config_that_made_it(self):
        found = {path.read_text(): path.parent for path in self.project.rglob("result.json*")}
        for text, made_by in self.finished.items():
            configs = (tomllib.loads(p.read_text()) for p in found[text].glob("config.toml*"))
            assert made_by in [(c["seed"], c["optimizer"]["learning_rate"]) for c in configs]

    @invariant()
    def a_copy_leaves_its_original_alone(self):
        assert all(path.read_bytes() == data for path, data in self.left_behind.items())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def go_through(n_histories, n_events, seed):
    limits = settings(
        max_examples=n_histories,
        stateful_step_count=n_events,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: Folder()), settings=limits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    wanted, seed = parser.parse_args().kills, 0
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        while Folder.n_kills < wanted:
            go_through(3, 20, seed := seed + 1)
            import jax

            jax.clear_caches()
            print(f"{3 * seed} histories with {Folder.n_kills} kills lost nothing", flush=True)


if __name__ == "__main__":
    main()
