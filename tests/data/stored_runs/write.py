"""Has a release write tiny runs, which tests/test_stored_runs.py opens and resumes.

    python tests/data/stored_runs/write.py CHECKOUT [NAME...]

A run is written once, by the first release that has its kinds, and is never written again: a test
that fails on it has found a change that breaks users' runs. For a new kind, add a config to `RUNS`.

NAME.tar.xz is the run's folder, without the log and the TensorBoard events, which name the host.
NAME.json holds the config, and what the release computed from that folder.
"""

import argparse
import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import h5py
import numpy as np

HERE = Path(__file__).resolve().parent
# A run stores absolute paths. On Linux this one is the working directory, wherever that is.
CWD = "/proc/self/cwd"
STEPS, MORE_STEPS, N_CONFIGURATIONS = 4, 2, 4

FEW = {"n_samples": 16, "n_chains": 8, "n_burn_in": 4}
RING = {"kind": "chain", "size": [4]}
ISING = {"kind": "ising", "lattice": RING, "h": 1.0}
H2 = [[["H", 0, 0, 0], ["H", 0, 0, length]] for length in (1.4, 2.0)]
SMALL = {"width": 4, "depth": 1}
EXCHANGE = [[0, 1, 1.0], [1, 2, [[1, 0.3, 0], [-0.3, 1, 0], [0, 0, 0.5]]]]
COUPLINGS = {"kind": "couplings", "n_sites": 3, "exchange": EXCHANGE, "field": [0.2, 0, 0]}
DIRECTED = {
    "kind": "terms",
    "lattice": {"kind": "edges", "file": f"{CWD}/bonds.txt"},
    "site": {"kind": "spin"},
    "total_sz": 0,
    "terms": [{"c": "-0.8+0.6j", "op": "Sp(i) Sm(j)", "on": 1, "hc": True}],
}

RUNS = {
    # It was written before this script, and lies in a folder beside this one.
    "format_1": {"system": {"kind": "heisenberg", "lattice": {"kind": "chain", "size": [8]}}},
    "projected_rbm": {
        "system": {"kind": "heisenberg", "lattice": {"kind": "chain", "size": [6]}, "j": [1, 0.6]},
        "model": {"alpha": 1, "symmetry": "full", "momentum": [0], "irrep": 0, "spin_flip": 1},
        "sampler": FEW,
    },
    "two_states_replicas_reuse": {
        "system": ISING | {"n_states": 2},
        "model": {"kind": "rbm", "alpha": 1},
        "sampler": FEW | {"n_replicas": 2, "reuse_ess": 0.5},
        "optimizer": {"kind": "kfac"},
    },
    "jastrow_exact_sum": {
        "system": COUPLINGS,
        "model": {"kind": "jastrow"},
        "sampler": {"kind": "exact"},
        "optimizer": {"kind": "sgd", "momentum": 0.5},
    },
    "cnn": {
        "system": {"kind": "heisenberg", "lattice": {"kind": "square", "size": [4, 2]}},
        "model": {"kind": "cnn", "width": 4, "depth": 2},
        "sampler": FEW,
    },
    "vit_fit": {
        "system": ISING,
        "model": {"kind": "vit", "heads": 2} | SMALL,
        "sampler": FEW,
        "optimizer": {"kind": "adam"},
        "fit": {"data": "exact", "batch_size": 6},
    },
    "steady_state": {
        "system": ISING | {"lattice": {"kind": "chain", "size": [3]}, "dissipation": {"decay": 1}},
        "model": {"ancillas": 1},
        "sampler": FEW,
    },
    "hubbard_backflow": {
        "system": {"kind": "hubbard", "lattice": RING, "u": 4, "n_up": 2, "n_down": 1},
        "model": {"kind": "backflow"} | SMALL,
        "sampler": FEW,
    },
    "dense_backflow_until_converged": {
        "system": {"kind": "hubbard", "lattice": RING, "u": 4, "n_up": 1, "n_down": 1},
        "model": {"kind": "dense_backflow"} | SMALL,
        "sampler": FEW,
        "stop": {"rule": "converged", "window": 3},
    },
    "tv_slater_jastrow": {
        "system": {"kind": "tv", "v": 1, "n_fermions": 2}
        | {"lattice": {"kind": "edges", "file": f"{CWD}/bonds.txt"}},
        "model": {"kind": "jastrow"},
        "sampler": FEW,
    },
    "fcidump": {
        "system": {"kind": "fcidump", "file": f"{CWD}/h4.fcidump"},
        "model": SMALL,
        "sampler": FEW,
    },
    "ferminet_geometries": {
        "system": {"kind": "molecule", "atoms": H2, "unit": "bohr"},
        "model": {"determinants": 1} | SMALL,
        "sampler": FEW,
    },
    "psiformer_langevin": {
        "system": {"kind": "molecule", "atoms": [["Li", 0, 0, 0]], "unit": "bohr"},
        "model": {"kind": "psiformer", "determinants": 1, "heads": 2} | SMALL,
        "sampler": FEW | {"rule": "langevin"},
        "optimizer": {"kind": "adam"},
    },
    "su2_tree": {
        "system": COUPLINGS | {"walkers": "su2"},
        "model": {"merge_rank": 2},
        "sampler": FEW,
    },
    "family": {
        "system": {"kind": "couplings", "file": f"{CWD}/family.jsonl"},
        "model": {"emitted_rank": 4} | SMALL,
        "sampler": FEW,
    },
    "python": {
        "system": {"kind": "python", "factory": f"{CWD}/bosons.py:hamiltonian"},
        "model": {"factory": f"{CWD}/bosons.py:Perceptron"},
        "sampler": FEW,
    },
    "terms_projected": {
        "system": {"kind": "terms", "lattice": RING, "site": {"kind": "spin", "s": 1}}
        | {"terms": [{"op": "S(i).S(j)", "on": 1}]},
        "model": {"alpha": 1, "symmetry": "full"},
        "sampler": FEW,
    },
    "bose_hubbard_twisted": {
        "system": {"kind": "bose_hubbard", "u": 2, "n_particles": 3}
        | {"lattice": RING | {"twist": 0.3}},
        "model": {"alpha": 1, "momentum": 1},
        "sampler": FEW,
    },
    "rydberg_tilted": {
        "system": {"kind": "rydberg", "detuning": 1, "radius": 1.2}
        | {"lattice": {"kind": "square", "supercell": [[2, 1], [-1, 2]]}},
        "model": {"kind": "cnn"} | SMALL,
        "sampler": FEW,
    },
    "tj": {
        "system": {"kind": "tj", "lattice": RING, "j": 0.5, "n_up": 2, "n_down": 1},
        "model": SMALL,
        "sampler": FEW,
    },
    "python_rbm": {
        "system": {"kind": "python", "factory": f"{CWD}/spin_one.py:hamiltonian"},
        "model": {"alpha": 1},
        "sampler": FEW,
    },
    "pair_product_in_stages": {
        "system": {"kind": "hubbard", "lattice": RING, "u": 4, "n_up": 1, "n_down": 1},
        "model": {"kind": "pair_product", "units": 2, "momentum": 0, "irrep": 0, "spin_flip": -1},
        "sampler": FEW,
        "optimizer": {"staged_share": 0.5, "averaged_share": 0.5},
    },
    "pair_backflow_swaps": {
        "system": {"kind": "tj", "lattice": RING, "j": 0.5, "n_up": 1, "n_down": 1},
        "model": {"kind": "pair_backflow", "units": 2, "symmetry": "none", "spin_flip": 1} | SMALL,
        "sampler": FEW,
    },
    "resnet_march": {
        "system": {"kind": "heisenberg", "lattice": {"kind": "square", "size": [4, 2]}},
        "model": {"kind": "resnet"} | SMALL,
        "sampler": FEW,
    },
    # A new run of this size is solved by blocks.
    "large_batch": {
        "system": {"kind": "heisenberg", "lattice": {"kind": "chain", "size": [12]}},
        "model": {"kind": "rbm", "alpha": 4},
        "sampler": FEW | {"n_samples": 1040},
    },
    "evolution_of_amplitudes": {
        "system": ISING,
        "evolve": {"time": 0.04, "step": 0.01, "measure_every": 0.02, "system": {"h": 0.5}},
    },
    "evolution_of_samples": {
        "system": ISING,
        "model": {"kind": "rbm_symm", "alpha": 4},
        "sampler": FEW,
        "evolve": {"start": "x", "time": 0.04, "step": 0.01, "measure_every": 0.02},
    },
    "pseudopotential": {
        "system": {"kind": "molecule", "atoms": [["Be", 0, 0, 0]], "unit": "bohr"}
        | {"ecp": "ccecp", "total_spin": 0},
        "model": {"determinants": 1, "pretrain_steps": 0} | SMALL,
        "sampler": FEW,
    },
    "scan_of_an_operator": {
        "system": {"kind": "python", "factory": f"{CWD}/in_a_field.py:hamiltonian"},
        "model": {"alpha": 1},
        "sampler": FEW,
        "scan": {"key": "system.args.h", "values": [0.0, 0.5]},
    },
    "scan_of_the_field": {
        "system": ISING,
        "model": {"kind": "rbm", "alpha": 1},
        "sampler": FEW,
        "scan": {"key": "system.h", "values": [1.0, 0.5]},
    },
    "scan_of_the_rate": {
        "system": ISING,
        "model": {"kind": "rbm", "alpha": 1},
        "sampler": FEW,
        "scan": {"key": "optimizer.learning_rate", "values": [0.05, 0.01]},
    },
    "study": {
        "system": ISING,
        "model": {"kind": "jastrow"},
        "sampler": FEW,
        "scan": {"grid": {"system.lattice.size": [[3], [4]], "system.h": [1.0, 0.5]}},
    },
    "kondo_spectrum": {
        "system": {"kind": "terms", "n_fermions": 2, "parameters": {"J": 2}}
        | {"lattice": {"kind": "cell", "vectors": [[1, 0]], "sites": [[0, 0], [0, 0.4]], "size": 3}}
        | {"site": [{"kind": "electron"}, {"kind": "spin"}]}
        | {
            "terms": [
                {"c": "J", "op": "S(i).S(j)", "on": 1},
                {"op": "cdag_up(i) c_up(j)", "on": {"cluster": [[0, 0], [1, 0]]}, "hc": True},
                {"op": "cdag_down(i) c_down(j)", "on": {"cluster": [[0, 0], [1, 0]]}, "hc": True},
            ]
        },
        "model": SMALL,
        "sampler": FEW,
        "spectrum": {"operator": "Sz", "momenta": [[1]], "n_samples": 64, "basis_size": 4},
    },
    "linked_scan_with_a_projector": {
        "system": ISING,
        "model": {"kind": "jastrow"},
        "sampler": FEW,
        "projector": {"n_walkers": 16, "max_minutes": 0.01},
        "scan": {
            "points": [{"system.h": 1.0, "system.j": 1.0}, {"system.h": 2.0, "system.j": 0.5}]
        },
    },
    # The next four were read in another way than a new run of their config is.
    "directed_edges": {"system": DIRECTED, "model": {"kind": "jastrow"}, "sampler": FEW},
    "directed_edges_in_stages": {
        "system": DIRECTED,
        "model": {"kind": "jastrow"},
        "sampler": FEW,
        "stages": [{"optimizer": {"kind": "adam"}, "run": {"steps": 2}}, {"optimizer": {}}],
    },
    "rounded_cell": {
        "system": {"kind": "heisenberg"}
        | {"lattice": {"kind": "cell", "vectors": [[1, 0], [0.5, 0.87]], "size": [4, 2]}},
        "model": {"kind": "jastrow", "symmetry": "none"},
        "sampler": FEW,
        "scan": {"key": "system.delta", "values": [1.0, 0.5]},
    },
    "imaginary_j": {
        "system": DIRECTED
        | {"lattice": RING, "terms": [{"c": "J", "op": "Sp(i) Sm(j)", "on": 1, "hc": True}]},
        "model": {"kind": "jastrow"},
        "sampler": FEW,
    },
}


def write_run(vmc, name: str) -> tuple[dict, Path]:
    """Return the whole config, and the folder that the release wrote for it."""
    config = RUNS[name] | {"output": f"{CWD}/run"}
    if name == "format_1":
        return config, shutil.copytree(HERE.parent / name, Path("run"))
    config |= {"run": {"steps": STEPS}, "measure": {"n_samples": 32}}
    vmc.solve(config)
    with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as archive:
        archive.add("run", filter=without_the_host)
    return config, Path("run")


def without_the_host(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if Path(entry.name).name in ("run.log", "tensorboard"):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def amplitudes(vmc, config: dict, folder: Path, member: int) -> dict:
    """Return log psi at some of a member's samples, or the whole of a density matrix."""
    state = vmc.load(folder, member=member)
    if "dissipation" in config["system"]:
        x, values = None, np.log(state.to_array(normalize=False).ravel())
    else:
        samples = state.sample()
        distinct = np.unique(samples.reshape(-1, samples.shape[-1]), axis=0)
        x = distinct[:N_CONFIGURATIONS].tolist()
        values = state.predict(x)
    return {"configurations": x, "real": values.real.tolist(), "imag": values.imag.tolist()}


def longer(config: dict, steps: int) -> list[str]:
    """Return the setting that gives a run so many steps."""
    if "evolve" in config:
        return [f"evolve.time={round(steps * config['evolve']['step'], 9)}"]
    return [f"run.steps={steps}"]


def first_resumed_row(vmc, config: dict, folder: Path, steps: int) -> dict[str, float]:
    """Return what is minimised, in the step after the last. No update has come before it."""
    vmc.solve(config, overrides=longer(config, steps + MORE_STEPS))
    last = max([*folder.glob("scan/[0-9]*"), *folder.glob("stages/*")], default=folder)
    with h5py.File(last / "metrics.h5") as metrics:
        names = [name for name in ("energy", "loss", "cost") if name in metrics]
        return {name: float(metrics[name][-MORE_STEPS]) for name in names}


def pin(vmc, name: str) -> None:
    config, folder = write_run(vmc, name)
    result = json.loads((folder / "result.json").read_text())
    steps = (result.get("scan") or result.get("stages") or [result])[-1]["steps"]
    members = range(len(result["members"]))
    expected = {
        "written_by": vmc.__version__,
        "config": config,
        "log_psi": [amplitudes(vmc, config, folder, member) for member in members],
        "resumed_to": steps + MORE_STEPS,
        "first_resumed_row": first_resumed_row(vmc, config, folder, steps),
    }
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    (HERE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the folder that holds the release's vmc/")
    parser.add_argument("names", nargs="*", help="by default, those that are not stored yet")
    options = parser.parse_args()
    checkout = options.checkout.resolve()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    sys.path.insert(0, str(checkout))
    import vmc

    if not Path(vmc.__file__).is_relative_to(checkout):
        parser.error(f"{checkout} holds no vmc")
    vmc.start()
    for name in options.names or [name for name in RUNS if not (HERE / f"{name}.json").exists()]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            shutil.copytree(HERE / "inputs", folder, dirs_exist_ok=True)
            pin(vmc, name)


if __name__ == "__main__":
    main()
