"""Chains on one image of a projected state, against the sum over all its configurations."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import vmc
from launch import metrics_of, succeed, write_config
from vmc.job import entry
from vmc.objectives.energy import Energy
from vmc.samplers.chains import Chains
from vmc.samplers.exact import ExactSum
from vmc.samplers.images import ImageMixture


def ring(size):
    return {"kind": "chain", "size": [size]}


FRUSTRATED = {"kind": "heisenberg", "lattice": ring(8), "j": [1, 0.4]}
RBM = {"kind": "rbm", "alpha": 1, "init_scale": 0.25, "symmetry": "translation"}
PAIRS = {"kind": "pair_product", "start": "random", "symmetry": "translation"}
CASES = {
    # Periodic configurations are nodes of this momentum.
    "rbm": (FRUSTRATED, RBM | {"momentum": [1], "spin_flip": -1}, 2.0),
    "pairs": (FRUSTRATED, PAIRS | {"momentum": [3], "spin_flip": 1}, 2.0),
    "flattened": (FRUSTRATED, RBM | {"momentum": [4], "spin_flip": 1}, 1.0),
    "rotated pairs": (FRUSTRATED, PAIRS | {"momentum": [2], "total_spin": 1}, 2.0),
    "electrons": (
        {"kind": "hubbard", "lattice": ring(5), "u": 4, "n_up": 2, "n_down": 2},
        PAIRS | {"momentum": [1], "spin_flip": -1, "units": 4},
        2.0,
    ),
    "spin one": (
        {
            "kind": "terms",
            "lattice": ring(5),
            "site": {"kind": "spin", "s": 1},
            "terms": [{"c": 1, "op": "S(i).S(j)", "on": 1}],
        },
        RBM | {"momentum": [2], "spin_flip": 1},
        2.0,
    ),
}
QUICK = "rbm", "pairs"


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_the_energy_and_its_gradient_are_those_of_the_exact_sum(name, tmp_path):
    system, model, power = CASES[name]
    sampler = {"image_sweeps": 2, "n_samples": 2048, "n_chains": 128, "power": power}
    plan = entry.prepare({"system": system, "model": model, "sampler": sampler, "output": tmp_path})
    psi, chains, energy = plan.psi, plan.algorithm.chains, Energy(plan.system.hamiltonian)
    assert isinstance(chains.sampler, ImageMixture)

    @jax.jit
    def figures(batch):
        values = energy.local_values(psi, batch)
        gradient = ravel_pytree(energy.force(psi, batch, values, chains.comm, {}).gradient)[0]
        # Unlike the other two, the mean of one site differs between the images of a sample.
        others = [values.real, batch.walkers[..., 0] * batch.walkers[..., 1] ** 2]
        means = [batch.mean(each, chains.comm).ravel() for each in others]
        return jax.numpy.concatenate([*means, gradient.real, gradient.imag])

    summed = Chains(ExactSum(plan.system.space), 0, chains.comm)
    exact = figures(summed.sample(psi, summed.scatter(), 0, 0)[1])
    walkers, found = chains.burn_in(psi, chains.scatter()), []
    for index in range(24):
        walkers, batch = chains.sample(psi, walkers, 3, index)
        found.append(figures(batch))
    errors = np.std(found, axis=0, ddof=1) / np.sqrt(len(found))
    assert (np.abs(np.mean(found, axis=0) - exact) < 5.5 * errors + 1e-9).all()
    assert errors[0] < 0.01 * plan.system.energy_scale
    assert np.linalg.norm(errors[2:]) < 0.05 * np.linalg.norm(exact[2:])


@pytest.mark.mpi
def test_three_ranks_and_a_resume_give_the_steps_of_one_rank(tmp_path):
    system, model, _ = CASES["pairs"]
    tables = {"system": system, "model": model, "sampler": {"n_samples": 80, "n_chains": 20}}
    tables |= {
        "measure": {"n_samples": 80},
        "optimizer": {"learning_rate": 0.01, "diag_shift": 0.1},
    }
    tables["optimizer"] = {"learning_rate": 0.01, "diag_shift": 0.1, "staged_share": 0}
    config = write_config(tmp_path / "c.toml", tables)
    parts = f"--set=output={tmp_path / 'parts'}"
    vmc.solve(config, overrides=[f"output={tmp_path / 'whole'}", "run.steps=6"])
    succeed("-m", "vmc.run", config, parts, "--set=run.steps=3", ranks=3)
    vmc.solve(config, overrides=[parts[6:], "run.steps=6"])
    assert "image_sweeps = 4" in (tmp_path / "parts" / "config.toml").read_text()
    energies = (metrics_of(tmp_path / name)["energy"] for name in ("parts", "whole"))
    np.testing.assert_allclose(*energies, rtol=1e-8)


def test_replicas_are_refused(tmp_path):
    config = {"system": FRUSTRATED, "sampler": {"image_sweeps": 1, "n_replicas": 4}}
    with pytest.raises(vmc.InputError, match="image_sweeps does not go with n_replicas"):
        entry.check(config | {"output": tmp_path})
