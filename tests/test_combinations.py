"""Parts that are tested apart also work together: each run ends finite, and can be loaded."""

import numpy as np
import pytest

import vmc
from launch import ROOT, metrics_of

RING = {"lattice": {"kind": "chain", "size": 4}}
FEW = {"n_samples": 32, "n_burn_in": 4}
CASES = {
    "reuse, replicas and two states": {
        "system": {"kind": "ising", "h": 1, "n_states": 2} | RING,
        "sampler": FEW | {"reuse_ess": 0.5, "n_replicas": 2},
        "optimizer": {"kind": "kfac"},
    },
    "psiformer, langevin and mixed precision": {
        "system": {"kind": "molecule", "atoms": [["H", 0, 0, 0]], "unit": "bohr", "charge": -1},
        "model": {"kind": "psiformer", "width": 4, "depth": 1, "determinants": 1},
        "sampler": FEW | {"rule": "langevin"},
        "run": {"precision": "mixed"},
    },
    "backflow with kfac, and an empty band": {
        "system": {"kind": "hubbard", "u": 2, "n_up": 2, "n_down": 0} | RING,
        "sampler": FEW,
        "optimizer": {"kind": "kfac"},
    },
    "slater-jastrow on integrals, two states": {
        "system": {"kind": "fcidump", "file": ROOT / "drivers" / "h4.fcidump", "n_states": 2},
        "model": {"kind": "jastrow"},
    },
    "a steady state with replicas": {
        "system": {"kind": "couplings", "n_sites": 2, "exchange": [[0, 1, 1]], "field": [1, 0, 0]}
        | {"dissipation": {"decay": 1}},
        "sampler": FEW | {"n_replicas": 2},
    },
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_parts_work_together(name, tmp_path):
    config = CASES[name] | {"measure": {"n_samples": 64}, "output": tmp_path}
    result = vmc.solve(config, overrides=["run.steps=3"])
    assert np.isfinite([member.energy.mean for member in result.members]).all()
    assert not metrics_of(tmp_path)["retries"].any()
    assert vmc.load(tmp_path).n_parameters * len(result.members) == result.n_parameters
