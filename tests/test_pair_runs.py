"""Pair products in whole runs: their defaults, sectors and stages, and their optimisers."""

import jax
import numpy as np
import pytest
from built import dense, ring_of, system_for

import vmc
from benchmarks.references import on_lattice
from emulator import emulating
from launch import metrics_of, result_of, succeed, write_config
from oracles import ising_state, log_derivatives
from tiers import slow
from vmc.algorithms.averaging import Averaging
from vmc.algorithms.base import TrainState
from vmc.algorithms.driver import Budget
from vmc.config.reading import read_config
from vmc.config.run_table import RunTable
from vmc.config.schema import Model
from vmc.job import entry
from vmc.kinds.sectors import sector_choices
from vmc.models.verification import comparison
from vmc.models.verification.cases import pair_size
from vmc.parallel.communicator import single_process
from vmc.policy.base import Setting
from vmc.policy.capacity import _CARD
from vmc.policy.choosing import model_choice
from vmc.preconditioners.base import Step
from vmc.preconditioners.march import March, Memory
from vmc.preconditioners.qgt import Method
from vmc.preconditioners.sr import NaturalGradient
from vmc.spaces.base import probe_states
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.spins import SpinSpace
from vmc.wavefunction.force import Force

J1J2 = on_lattice("heisenberg", "square", [6, 6], j=[1, 0.5])
SMALL_HUBBARD = ring_of(4, "hubbard", u=4, n_up=2, n_down=2)


def choice(table, minutes, **options):
    return model_choice(
        Model(), Setting(system_for(table), run=RunTable(max_minutes=minutes), **options)
    )


@pytest.mark.parametrize(
    ("table", "minutes", "kind", "sublattice"),
    [
        (J1J2, 15, "pair_product", []),
        (on_lattice("heisenberg", "square", [10, 10], j=[1, 0.5]), 15, "pair_product", [2, 2]),
        # Its order at 120 degrees repeats after three cells.
        slow(on_lattice("heisenberg", "triangular", [12, 12]), 40, "pair_product", [3, 3]),
        (on_lattice("hubbard", "square", [4, 4], u=8, n_up=5, n_down=5), 10, "pair_product", []),
        (on_lattice("heisenberg", "square", [6, 6]), 15, "cnn", None),
        (on_lattice("heisenberg", "square", [4, 4], j=[1, 0.5]), 15, "rbm", None),
    ],
)
def test_the_default_follows_from_the_operator_and_the_budget(table, minutes, kind, sublattice):
    chosen = choice(table, minutes)
    assert (chosen.kind, chosen.get("sublattice", None)) == (kind, sublattice)


def test_a_card_with_hours_takes_the_resnet_where_pairs_do_not_serve():
    spins_one = on_lattice("heisenberg", "square", [8, 8], j=[1, 0.5], s=1)
    assert choice(spins_one, 120, device=_CARD).kind == "resnet"
    assert choice(spins_one, 120).kind == "cnn"


def test_the_sectors_of_electrons_hold_each_level_of_their_spin_flip():
    system = system_for(SMALL_HUBBARD)
    states, matrix = system.space.all_states(), dense(system.hamiltonian, system.space)
    swapped = np.roll(states, 4, axis=1)
    # Two electrons pass two others, which gives no sign.
    flip = 1.0 * (states[:, None] == swapped).all(axis=2)
    np.testing.assert_allclose(flip @ matrix, matrix @ flip)
    choices = sector_choices(Model().updated(symmetry="translation"), system, {})
    assert {each.spin_flip for each in choices.require_some()} == {1, -1}


@pytest.mark.parametrize("is_antiperiodic", [True, slow(False)])
def test_a_sublattice_gives_the_momentum_that_it_is_labelled_with(is_antiperiodic, tmp_path):
    model = {"kind": "pair_product", "sublattice": [2], "antiperiodic": is_antiperiodic}
    table = ring_of(12, "heisenberg", j=[1, 0.3])
    config = read_config(
        {"system": table, "model": model | {"symmetry": "translation", "spin_flip": 0}}
    )
    system = system_for(table)
    chosen = model_choice(config.model, Setting(system))
    allowed = sector_choices(chosen, system, {}).require_some()
    assert [each.momentum for each in allowed] == [[0], [6]]
    labels = {"symmetry": "translation", "spin_flip": 0, "momentum": 6}
    psi = entry.prepare({"system": table, "model": model | labels, "output": tmp_path}).psi
    x, log_psi = probe_states(system.space, 5), jax.jit(type(psi).log_amplitudes)
    np.testing.assert_allclose(np.exp(log_psi(psi, np.roll(x, 1, axis=1)) - log_psi(psi, x)), -1)


@pytest.mark.parametrize(
    ("table", "keys", "key"),
    [
        (J1J2, {"total_spin": 0.5}, "model.total_spin"),
        (J1J2, {"total_spin": 1, "units": 4}, "model.total_spin"),
        (J1J2, {"sublattice": [4, 4]}, "model.sublattice"),
        (ring_of(6, "tv", v=1, n_fermions=3), {"pairing": "singlet"}, "model.pairing"),
        (ring_of(6, "ising", h=1), {}, "model.kind"),
    ],
)
def test_keys_that_contradict_the_system_are_refused(table, keys, key, tmp_path):
    with pytest.raises(vmc.InputError, match=key):
        entry.check({"system": table, "model": {"kind": "pair_product"} | keys, "output": tmp_path})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (ring_of(10, "heisenberg", j=[1, 0.8]), {}),
        (ring_of(6, "hubbard", u=4, n_up=2, n_down=2), {}),
        (ring_of(8, "heisenberg"), {"total_spin": 0}),
    ],
)
def test_a_run_finds_the_sector_and_the_exact_energy(table, keys, tmp_path):
    system, model = system_for(table), {"kind": "pair_product"} | keys
    exact = np.linalg.eigvalsh(dense(system.hamiltonian, system.space))[0]
    result = vmc.solve({"system": table, "model": model, "run": {"steps": 200}, "output": tmp_path})
    assert result.energy.mean == pytest.approx(exact, rel=1e-3)
    assert np.all(np.diff(metrics_of(tmp_path).get("n_images", [1])) >= 0)


@pytest.mark.mpi
@pytest.mark.slow
def test_stages_go_on_alike_after_a_resume_on_three_ranks(tmp_path):
    model = {"kind": "pair_product", "units": 4, "momentum": 0, "irrep": 0, "spin_flip": 1}
    optimizer = {"staged_share": 0.5, "learning_rate": 0.02, "diag_shift": 0.01}
    config = {"system": SMALL_HUBBARD, "model": model, "optimizer": optimizer, "output": "parts"}
    config |= {"sampler": {"n_samples": 64}, "run": {"steps": 4}, "measure": {"n_samples": 64}}
    path = write_config(tmp_path / "c.toml", config)
    succeed("-m", "vmc.run", path, ranks=3)
    whole = vmc.solve(path, overrides=[f"output={tmp_path}/whole"])
    assert result_of(tmp_path / "parts")["energy"]["mean"] == pytest.approx(whole.energy.mean)
    vmc.solve(path, overrides=["run.steps=20"])
    # A longer budget must not take the run back to fewer images.
    assert metrics_of(tmp_path / "parts")["n_images"].tolist() == [8, 8] + [16] * 18


@pytest.mark.parametrize(
    "size",
    [
        pair_size(SpinSpace(8, 0), 3),
        slow(pair_size(FermionSpace(6, (3, 2)), 2, is_complex=True)),
        slow(pair_size(FermionSpace(7, (3,)), 2, "general")),
        slow(pair_size(SpinSpace(6, 0), 0, total_spin=0)),
        # Several warps share a matrix, and the second is too large for shared memory.
        slow(pair_size(FermionSpace(40, (35,)), 2, "general")),
        slow(pair_size(SpinSpace(80, 0), 2, is_complex=True)),
    ],
)
def test_the_check_of_a_card_rebuilds_the_kernels_of_pairs(size):
    with emulating():
        assert comparison.largest_error(size) < comparison.TOLERANCE


def test_march_minimises_its_penalised_misfit():
    state = ising_state(vmc.RBM(init_scale=0.3), n_sites=4)
    view, rng = state._sampled(), np.random.default_rng(0)
    before, restlessness = rng.normal(size=state.n_parameters), rng.random(state.n_parameters) + 0.1
    gradient = jax.tree.map(lambda p: rng.normal(size=p.shape), state.parameters)
    march = March(NaturalGradient(Method("sample_space", "cholesky"), momentum=0.9), decay=0.8)
    step = Step(view.psi, view.batch, Force(gradient), {"diag_shift": 0.02}, single_process())
    found = jax.jit(march.update)(Memory(before, restlessness), step).state
    o, _ = log_derivatives(view.psi.ansatz.model, state.parameters, view.batch.rows)
    shift = 0.02 * np.sqrt(restlessness / restlessness.mean())
    force = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(gradient)])
    expected = np.linalg.solve(
        np.cov(o.T, bias=True) + np.diag(shift), force + shift * 0.9 * before
    )
    np.testing.assert_allclose(found.direction, expected, rtol=1e-7)
    np.testing.assert_allclose(
        found.restlessness, 0.8 * restlessness + 0.2 * (expected - before) ** 2
    )


def test_the_mean_is_of_the_last_steps_since_any_jump():
    class Psi:
        def __init__(self, step):
            self.params = {"a": np.array([float(step)])}

    averaging = Averaging(Budget(10), 0.5, Psi(0).params)
    for step in range(1, 11):
        averaging.after_step(TrainState(step, Psi(step), None, {}, None), {"undone": step == 7})
    assert averaging.n_steps == 3
    assert averaging.taken()["a"] == pytest.approx([9])
