"""Every number of an observable follows the time, also those that stand beside its mean."""

import json

import numpy as np
import pytest
from scipy.linalg import expm

import vmc
from oracles import dense_pauli


@pytest.mark.slow
def test_the_purity_of_an_evolution_is_a_series(tmp_path):
    config = {
        "system": {"kind": "ising", "lattice": {"kind": "chain", "size": [4]}, "j": 1.0, "h": 0.0},
        "evolve": {"start": "x", "time": 0.3, "measure_every": 0.15},
        "sampler": {"kind": "metropolis"},
        "measure": {"region": [0], "n_samples": 2**14},
        "output": str(tmp_path / "run"),
    }
    vmc.solve(config)
    series = json.loads((tmp_path / "run" / "result.json").read_text())["evolution"]
    # Each of its two bonds shortens the spin by cos 2t.
    right = (1 + np.cos(2 * np.array(series["time"])) ** 4) / 2
    np.testing.assert_allclose(series["observables"]["renyi2"]["purity"]["mean"], right, atol=0.03)


def test_a_basis_state_reaches_the_configurations_that_start_at_zero(tmp_path):
    n, j, h = 8, -0.35, 1.0
    config = {
        "system": {"kind": "ising", "lattice": {"kind": "chain", "size": [n]}, "j": j, "h": h},
        "evolve": {"start": "z", "time": 1.4, "measure_every": 0.7},
        "output": str(tmp_path / "run"),
    }
    vmc.solve(config)
    series = json.loads((tmp_path / "run" / "result.json").read_text())["evolution"]
    bonds = [(j, "zz", (i, (i + 1) % n)) for i in range(n)]
    hamiltonian = dense_pauli(n, bonds + [(-h, "x", (i,)) for i in range(n)])
    states = [expm(-1j * time * hamiltonian)[:, 0] for time in series["time"]]
    right = [np.vdot(each, dense_pauli(n, [(1, "z", (0,))]) @ each).real for each in states]
    np.testing.assert_allclose(series["observables"]["magnetization_z"]["mean"], right, atol=5e-3)
