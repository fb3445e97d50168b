"""Searches for the ground state's sector or spin, against exact diagonalisation."""

import functools

import built
import jax
import numpy as np
import pytest
from pyscf import fci, gto, mcscf, scf
from pyscf.tools import fcidump
from scipy.linalg import null_space

import vmc
from benchmarks.accuracy.hard_inputs import CASES
from launch import result_of, succeed, write_config
from oracles import dense_pauli, matrix_of
from vmc.algorithms.tournament import Effort, Trial, contenders
from vmc.config.reading import read_config
from vmc.job.caveats import caveats
from vmc.kinds.models.surroundings import surroundings
from vmc.kinds.systems.building import Inputs, build_system
from vmc.measure.convergence import Residual
from vmc.measure.final import Findings, Measured
from vmc.models.backflow import Backflow
from vmc.models.slater_jastrow import MeanField
from vmc.operators.pauli import pauli_strings
from vmc.policy import searches
from vmc.policy.base import Setting
from vmc.policy.choosing import complete_model
from vmc.stats import Stats
from vmc.systems.lattices import Lattice

RING = Lattice("chain", [8], [True])
FERROMAGNET = {
    "kind": "hubbard",
    "lattice": {"kind": "chain", "size": 8},
    "t": [1, -1],
    "u": 8,
    "n_up": 2,
    "n_down": 2,
}
EXACT = -4 - 2 * np.sqrt(2)


@pytest.mark.parametrize(
    ("second", "stays"),
    [
        ({"energy": -9.9, "error": 0.01}, False),
        ({"energy": -9.9, "error": 0.1}, True),
        ({"energy": -9.9, "gain": 0.1}, True),
        ({"energy": -10 + 1e-6, "error": 1e-5}, False),
        ({}, False),
    ],
)
def test_a_rival_stays_in_while_it_could_win_by_enough_to_matter(second, stays):
    rival = Trial(1, **second)
    assert contenders(Trial(0, -10.0), [rival], tolerance=0.01) == [rival] * stays


@pytest.mark.slow
def test_a_search_that_is_cut_short_names_its_rival_also_after_a_resume(tmp_path, monkeypatch):
    """The ring's two dimer states are close, and a few steps cannot tell their sectors apart."""
    monkeypatch.setattr(searches, "effort_for_sectors", lambda budget: Effort(1, 1e-3))
    system = {"kind": "heisenberg", "lattice": {"kind": "chain", "size": 12}, "j": [1, 0.55]}
    config = {"output": tmp_path, "system": system, "model": {"symmetry": "translation"}}
    for steps in (2, 3):
        warnings = vmc.solve(config | {"run": {"steps": steps}}).warnings
        assert any("could not rule out" in line for line in warnings)


@pytest.mark.parametrize(
    ("j", "use_sign_rule", "expected"),
    [([-1, 0.3], True, True), ([1, 0.3], True, False), ([1, 0.3], False, False)],
)
def test_where_a_new_model_starts_on_a_low_eigenstate(j, use_sign_rule, expected):
    system = built.heisenberg(RING, j, sign_rule=use_sign_rule)
    matrix = dense_pauli(8, pauli_strings(system.hamiltonian)).real
    rule = np.ones(8) if system.sign_rule is None else system.sign_rule
    signs = functools.reduce(np.kron, [[1, sign] for sign in rule])
    energies = signs * (matrix @ signs)
    assert (np.ptp(energies) < 1e-12 and energies[0] < 0) == expected
    assert (system.ferromagnets_energy is not None) == expected


@pytest.mark.parametrize(("energy", "n_warnings"), [(-9.28, 1), (-12.48, 0)])
def test_a_frustrated_run_that_ends_on_the_ferromagnet_gets_a_warning(energy, n_warnings):
    system = CASES["stripes_below_a_ferromagnet"].system
    config = read_config({"system": system, "model": {"symmetry": "full"}})
    measured = Measured(Stats(energy, 0.0, 0.0, 0.0, 1.0), 0.5, 1000, {}, [], Residual())
    system = build_system(config, Inputs(None, {}))
    assert len([*caveats(system, config, Findings([measured], {}, None))]) == n_warnings


def test_a_polarised_determinant_turned_along_x_is_the_ferromagnets_ground_state():
    system = built.on(RING, "hubbard", t=[1, -1], u=8, n_up=2, n_down=2)
    (found,), matrix, x = system.multiplets(), matrix_of(system), system.space.all_states()
    start = MeanField(system.space, found.along_x[None])
    model = Backflow(start, surroundings(RING, 8), width=2, depth=1, init_scale=0.0)
    psi = np.exp(jax.jit(model.init_with_output)(jax.random.key(0), x)[0]).real
    assert (found.spin, found.energy) == pytest.approx((2, np.linalg.eigvalsh(matrix)[0]))
    np.testing.assert_allclose(matrix @ psi, found.energy * psi, atol=1e-10 * abs(psi).max())
    assert np.isfinite(psi).all()
    assert abs(psi).max() > 1e-3


@pytest.mark.parametrize(
    ("changes", "model", "expected"),
    [({}, {}, True), ({"t": 1}, {}, None), ({"u": -8}, {}, None), ({}, {"determinants": 1}, None)],
)
def test_only_a_rival_of_higher_spin_brings_a_full_determinant(changes, model, expected):
    config = read_config({"system": FERROMAGNET | changes, "model": {"kind": "backflow"} | model})
    system = build_system(config, Inputs(None, {}))
    assert complete_model(config.model, Setting(system))[1].full_determinant is expected


@pytest.mark.slow
def test_a_closed_shell_gives_way_to_a_ferromagnet(tmp_path):
    config = {"system": FERROMAGNET, "measure": {"observables": "spin_squared"}}
    result = vmc.solve(config | {"run": {"steps": 200}, "output": tmp_path})
    assert result.energy.mean == pytest.approx(EXACT, rel=1e-3)
    assert result.observables["spin_squared"]["mean"] == pytest.approx(6, abs=0.05)


@pytest.mark.slow
def test_a_model_that_cannot_hold_the_ferromagnet_gets_a_warning(tmp_path):
    config = {"system": FERROMAGNET, "model": {"kind": "jastrow"}, "run": {"steps": 20}}
    warnings = vmc.solve(config | {"output": tmp_path}).warnings
    assert any(f"total spin of 2 has the energy {EXACT:.6g}" in line for line in warnings)


@pytest.mark.slow
@pytest.mark.parametrize("n_states", [1, 2])
def test_integrals_for_a_singlet_give_the_triplet_below_it(tmp_path, n_states):
    molecule = gto.M(atom="N 0 0 0; H 0 0 1.036", verbose=0)
    field = scf.RHF(molecule).run(chkfile=None)
    fcidump.from_scf(field, str(tmp_path / "nh"))
    triplet, singlet = fci.FCI(field, singlet=False).kernel(nroots=2)[0]
    assert singlet - triplet > 0.05
    system = {"kind": "fcidump", "file": tmp_path / "nh", "n_states": n_states}
    result = vmc.solve({"system": system, "run": {"steps": 60}, "output": tmp_path / "out"})
    assert result.energy.mean == pytest.approx(triplet, abs=1.6e-3)
    assert result.observables["spin_squared"]["mean"] == pytest.approx(2, abs=0.02)


@pytest.mark.slow
def test_the_ground_state_need_not_have_the_symmetry_of_the_lowest_determinant(tmp_path):
    molecule = gto.M(atom="C 0 0 0; C 0 0 1.7", symmetry="C2v", verbose=0)
    active = mcscf.CASCI(scf.RHF(molecule).run(chkfile=None), 6, 6)
    (one_body, core), two_body = active.get_h1eff(), active.get_h2eff()
    fcidump.from_integrals(str(tmp_path / "c2"), one_body, two_body, 6, 6, core)
    _, matrix = fci.direct_spin1.pspace(one_body, two_body, 6, (3, 3), np=400)
    levels, states = np.linalg.eigh(matrix)
    assert abs(states[np.argmin(np.diag(matrix)), 0]) < 1e-8
    system = {"kind": "fcidump", "file": tmp_path / "c2"}
    result = vmc.solve({"system": system, "run": {"steps": 300}, "output": tmp_path / "out"})
    assert result.energy.mean == pytest.approx(core + levels[0], abs=1e-4)


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.one_mpi
def test_the_search_over_spins_does_not_depend_on_the_rank_count(tmp_path):
    config = {
        "system": FERROMAGNET
        | {"lattice": {"kind": "chain", "size": 4}, "t": 1, "n_down": 1, "u": 50},
        "model": {"width": 4, "depth": 1},
        "sampler": {"n_samples": 68, "n_chains": 17},
        "run": {"steps": 5},
    }
    path = write_config(tmp_path / "c.toml", config | {"output": "three"})
    assert "total spin 1.5" in succeed("-m", "vmc.run", path, ranks=3).stdout
    one = vmc.solve(config | {"output": tmp_path / "one"})
    assert result_of(tmp_path / "three")["energy"]["mean"] == pytest.approx(
        one.energy.mean, abs=1e-7
    )


@pytest.mark.slow
@pytest.mark.parametrize("momentum", [0, 1, 4])
def test_an_open_magnetisation_is_searched_at_the_named_momentum(momentum, tmp_path):
    table = built.ring_of(8, "heisenberg", delta=0.6, h=2.5)
    result = vmc.solve({"system": table, "model": {"momentum": momentum}, "output": tmp_path})
    terms = [(0.6 if a == "z" else 1, 2 * a, (i, (i + 1) % 8)) for i in range(8) for a in "xyz"]
    matrix = dense_pauli(8, terms + [(-2.5, "z", (i,)) for i in range(8)])
    shift = np.eye(256)[np.moveaxis(np.arange(256).reshape([2] * 8), 0, -1).ravel()]
    at_momentum = null_space(shift - np.exp(2j * np.pi * momentum / 8) * np.eye(256))
    exact = np.linalg.eigvalsh(at_momentum.conj().T @ matrix @ at_momentum)[0]
    assert result.energy.mean == pytest.approx(exact, rel=1e-3)
    assert not result.warnings


@pytest.mark.slow
def test_a_run_too_short_for_that_search_says_so(tmp_path):
    table = built.ring_of(6, "heisenberg", delta=0.6, h=2.5)
    result = vmc.solve({"system": table, "run": {"steps": 2}, "output": tmp_path})
    assert any("Set system.total_sz" in line for line in result.warnings)
