"""SU(2) walkers, trees and foundation models, against dense algebra."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st

import vmc
from launch import result_of, succeed, write_config
from oracles import assert_close, dense_couplings, dense_pauli, heisenberg_terms, random_couplings
from vmc.io.couplings import from_record
from vmc.models import routes, tree
from vmc.operators.quaternions import local_spins
from vmc.samplers.quaternions import QuaternionMoves
from vmc.spaces.base import probe_states
from vmc.spaces.quaternions import QuaternionSpace, first_rows, of_basis_states
from vmc.systems.spins.quaternions import on_quaternions
from vmc.wavefunction.psi import Ansatz, Wavefunction


class Overlap(nn.Module):
    """Any state of a few spins. `spoil` mixes in higher spins."""

    spoil: float = 0.0

    @nn.compact
    def __call__(self, x):
        rows = first_rows(x.reshape(len(x), -1, 4))
        value = self.param("state", nn.initializers.normal(1), (2 ** rows.shape[1],), complex)[None]
        for site in range(rows.shape[1]):
            value = (rows[:, site, :, None] * value.reshape(len(value), 2, -1)).sum(axis=1)
        return jnp.log(value[:, 0]) + self.spoil * x[:, 0] ** 2


def wavefunction(model, variables):
    variables = dict(variables)
    return Wavefunction(
        Ansatz(model, "holomorphic", 64, levels=None), variables.pop("params"), variables
    )


def relabelled(record, labels):
    exchange = [
        [
            *sorted(labels[[i, j]].tolist()),
            (np.array(m) if labels[i] < labels[j] else np.transpose(m)).tolist(),
        ]
        for i, j, m in record["exchange"]
    ]
    return record | {
        "exchange": exchange,
        "field": np.array(record["field"])[labels.argsort()].tolist(),
    }


def test_an_eigenstate_has_a_constant_local_energy():
    record = random_couplings(3, 0)
    levels, vectors = np.linalg.eigh(dense_couplings(record))
    system = on_quaternions([from_record(record, "")])
    x, channels = probe_states(system.space, 5), jax.jit(system.hamiltonian.channels)
    found = channels(wavefunction(Overlap(), {"params": {"state": vectors[:, 1]}}), x)
    np.testing.assert_allclose(sum(found), levels[1], atol=1e-10)
    np.testing.assert_allclose(found.casimir, 0, atol=1e-10)


def test_higher_spins_pay_a_penalty():
    system = on_quaternions([from_record({"n_sites": 1, "exchange": [], "field": 1}, "")])
    sampler = vmc.Metropolis(QuaternionMoves(system.space), n_samples=8192, n_chains=128)
    state = vmc.VariationalState(sampler, Overlap(0.7))
    state.parameters = {"state": np.array([0, 1])}
    energy = state.expect(system.hamiltonian)
    assert energy.mean.real - 4 * energy.error > -0.5


@pytest.mark.parametrize("kind", ["langevin", "haar"])
def test_each_move_keeps_its_target(kind):
    class OneKind(QuaternionMoves):
        def noise(self, key, n_proposals):
            return super().noise(key, n_proposals).at[:, 8].set(kind == "haar")

        def adapted(self, tuning, rates):
            return jnp.broadcast_to(jnp.array([0.6, 1.7]), tuning.shape)

    space = QuaternionSpace(2)
    sampler = vmc.Metropolis(OneKind(space), n_samples=32_768, sweep_size=4, n_burn_in=128)
    state = vmc.VariationalState(sampler, Overlap())
    state.parameters = {"state": np.array([1, 0.8j, -0.5, 0.1 + 0.3j])}
    psi, x = state.to_array(), state.sample()
    # Under |psi|^2, the mean of |a|^2 - |b|^2 is a third of <sigma^z>.
    tilts = 3 * (2 * (x[..., :2] ** 2).sum(axis=2) - 1).mean(axis=1)
    expected = np.vdot(psi, dense_pauli(2, [(1, "z", (0,))]) @ psi).real
    assert abs(expected) > 0.1
    assert abs(tilts.mean() - expected) < 4 * tilts.std() / 16 < 0.06


def test_a_trees_energies_and_widening():
    record = random_couplings(5, 1)
    system = on_quaternions([from_record(record, "")])
    model = tree.Tree(tree.Route(routes.route(system.records[0], 8)), 5, 2, 3)
    x, states = probe_states(system.space, 4), vmc.SpinSpace(5).all_states()
    psi = wavefunction(model, jax.jit(model.init)(jax.random.key(0), x))
    amplitudes = np.exp(jax.jit(psi.log_model)(of_basis_states(states)))

    def at_walkers(vector):
        return np.exp(Overlap().apply({"params": {"state": vector}}, x) - log_psi)

    log_psi = jax.jit(psi.log_model)(x)
    found = jax.jit(system.hamiltonian.local_values)(psi, x)
    assert_close(found, at_walkers(dense_couplings(record) @ amplitudes))
    spins = jax.jit(local_spins, static_argnums=0)(system.space, psi, x)
    assert_close(spins[:, 3, 1], at_walkers(dense_pauli(5, [(0.5, "y", (3,))]) @ amplitudes))
    tensors = tree.widened(tree.unpacked(psi.params), tree.ranks(8, 3, 6), jax.random.key(1))
    wider = wavefunction(
        model.clone(leaf_rank=3, merge_rank=6), psi.variables | {"params": tree.packed(tensors)}
    )
    assert_close(np.exp(jax.jit(wider.log_model)(x) - log_psi), np.ones(4))


@given(st.integers(1, 12), st.integers(0, 1000))
def test_a_route_follows_the_couplings_and_not_the_labels(n_sites, seed):
    record, labels = (
        random_couplings(n_sites, seed),
        np.random.default_rng(seed).permutation(n_sites),
    )
    one, other = (
        routes.route(from_record(r, ""), 16) for r in (record, relabelled(record, labels))
    )
    assert sorted(one[one >= 0]) == list(range(n_sites))
    np.testing.assert_array_equal(np.where(one < 0, -1, labels[one]), other)


@pytest.mark.slow
def test_pretraining_evaluating_and_fine_tuning(tmp_path):
    records, labels = [random_couplings(n, n) for n in (3, 5, 4)], np.array([3, 0, 4, 1, 2])
    (tmp_path / "f.jsonl").write_text("\n".join(map(json.dumps, records)))
    family = {
        "system": {"kind": "couplings", "file": tmp_path / "f.jsonl"},
        "output": tmp_path / "all",
    }
    model = {"width": 8, "depth": 1, "emitted_rank": 4}
    trained = vmc.solve(
        family | {"model": model, "run": {"steps": 60}, "measure": {"n_samples": 1024}}
    )
    exact = [np.linalg.eigvalsh(dense_couplings(record))[0] for record in records]
    for member, lowest in zip(trained.members, exact, strict=True):
        assert -4 * member.energy.error < member.energy.mean - lowest < 0.2 * abs(lowest)

    # The same system under other labels, and on the route that it had in the family.
    record = relabelled(records[1], labels)
    route = routes.route(from_record(record, ""), 8).tolist()
    config = {
        "system": {"kind": "couplings", "walkers": "su2"} | record,
        "model": {"route": route},
        "run": {"init_from": tmp_path / "all", "steps": 40},
        "measure": {"observables": ["correlations", "local_spins", "energy_parts"]},
        "output": tmp_path / "one",
    }
    assert vmc.solve(config, evaluate=True).steps == 0
    emitted = vmc.load(tmp_path / "all", member=1).to_array().reshape([2] * 5)
    assert_close(vmc.load(tmp_path / "one").to_array(), emitted.transpose(labels.argsort()), 1e-6)

    tuned = vmc.solve(config)
    assert tuned.energy.mean == pytest.approx(exact[1], rel=2e-3)
    psi, found = vmc.load(tmp_path / "one").to_array(), tuned.observables
    for name, index, terms in (
        ("correlations", (0, 3), heisenberg_terms([(0, 3)])),
        ("local_spins", (2, 1), [(1, "y", (2,))]),
    ):
        mean, error = (np.array(found[name][key])[index] for key in ("mean", "error"))
        assert mean == pytest.approx(np.vdot(psi, dense_pauli(5, terms) @ psi).real, abs=4 * error)
    parts = found["exchange_energy"]["mean"] + found["field_energy"]["mean"]
    assert parts == pytest.approx(tuned.energy.mean)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_ladders_of_su2_walkers_do_not_depend_on_the_rank_count(tmp_path):
    config = {
        "system": {"kind": "couplings", "walkers": "su2"} | random_couplings(3, 0),
        "sampler": {"n_samples": 28, "n_chains": 7, "n_replicas": 3, "n_burn_in": 8},
        "measure": {"n_samples": 56, "observables": []},
        "run": {"steps": 5},
    }
    path = write_config(tmp_path / "c.toml", config | {"output": "one"})
    succeed("-m", "vmc.run", path, "--set", "output=three", ranks=3, cwd=tmp_path)
    found = result_of(tmp_path / "three")["energy"]["mean"]
    assert found == pytest.approx(vmc.solve(path).energy.mean, abs=1e-8)


@pytest.mark.parametrize(
    ("value", "states", "message"),
    [
        ("x[:, 0] ** 2", 1, "change its sign"),
        ("jnp.log(x[:, 0] + 0j)", 2, "linear in each first row"),
    ],
)
def test_unfit_models_are_refused(tmp_path, value, states, message):
    (tmp_path / "m.py").write_text(
        "import flax.linen as nn, jax.numpy as jnp\nclass M(nn.Module):\n @nn.compact\n"
        f" def __call__(self, x): return {value} + self.param('p', nn.initializers.ones, ())\n"
        "def make(): return M()"
    )
    system = {"kind": "couplings", "walkers": "su2", "n_sites": 1, "exchange": [], "field": 1}
    config = {
        "system": system | {"n_states": states},
        "model": {"factory": f"{tmp_path}/m.py:make"},
    }
    with pytest.raises(vmc.InputError, match=message):
        vmc.solve(config | {"output": tmp_path / "out"})
