"""Projector Monte Carlo from a config, against the fixed-node Hamiltonian as a dense matrix."""

import csv
import io
import re
import signal

import jax
import numpy as np
import pytest
from built import dense, ring_of, system_for
from commands import printed
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigvalsh_tridiagonal
from scipy.signal import lfilter

import vmc
from benchmarks.accuracy import projector as oracles
from launch import ROOT, command, finish, result_of, running, succeed, wait_for, write_config
from tiers import cases, slow
from vmc.algorithms.projector.population import comb
from vmc.algorithms.projector.series import Series, estimate, to_no_time_step
from vmc.job import entry
from vmc.operators.pseudopotentials import Channel, Core
from vmc.systems.molecules import pyscf_input

RING = ring_of(8, "heisenberg")
FRUSTRATED = ring_of(8, "heisenberg", j=[1, 0.45])
ZZ = {"zz": [{"op": "Z(i) Z(j)", "on": [[0, 3]]}]}
XX = {"xx": [{"op": "X(i) X(j)", "on": [[0, 1]]}]}
HELIUM = {"kind": "molecule", "atoms": [["He", 0, 0, 0]], "unit": "bohr"}
PSEUDO_ATOM = {"kind": "molecule", "atoms": [["Be", 0, 0, 0]], "ecp": "ccecp", "unit": "bohr"}
TINY_NETWORK = {"kind": "ferminet", "width": 8, "depth": 1, "pretrain_steps": 0}


def config(folder, system, model=None, steps=8, measure=None, **projector):
    """A few steps leave a poor guide. The target error, and not the clock, ends the projector."""
    return {
        "output": str(folder),
        "system": system,
        "model": model or {"kind": "jastrow", "symmetry": "none"},
        "run": {"steps": steps},
        "measure": {"n_samples": 2048, "observables": []} | (measure or {}),
        "projector": {"n_walkers": 128, "target_error": 0.01, "max_minutes": 10} | projector,
    }


def fixed_node(hamiltonian, psi):
    """Return the energy, and the projected state with the guide's phases."""
    phases = psi / abs(psi)
    turned = (phases.conj()[:, None] * hamiltonian * phases).real
    wrong = np.where(np.eye(len(psi)), 0, np.maximum(turned, 0))
    energies, states = np.linalg.eigh(turned - wrong + np.diag(wrong @ abs(psi) / abs(psi)))
    return energies[0], phases * abs(states[:, 0])


def trained(folder, table):
    system, state = system_for(table), vmc.load(folder)
    return system, dense(system.hamiltonian, system.space), state.to_array()


def assert_within_errors(entry, exact, largest_error):
    assert np.max(entry["error"]) <= largest_error
    assert np.all(np.abs(np.subtract(entry["mean"], exact)) <= 4 * np.array(entry["error"]) + 1e-9)


def projectors_warnings(result):
    return [line for line in result.warnings if line.startswith("Projector")]


@pytest.fixture(scope="module")
def frustrated(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("frustrated"), {"kind": "jastrow", "dtype": "real"}
    measure = {"operators": ZZ | XX, "observables": ["v_score"]}
    tables = config(folder, FRUSTRATED, model | {"symmetry": "none"}, 4, measure, target_error=4e-3)
    return vmc.solve(tables)


def test_a_frustrated_ring_has_the_energy_and_the_observables_of_its_fixed_node(frustrated):
    system, hamiltonian, psi = trained(frustrated.output, FRUSTRATED)
    energy, phi = fixed_node(hamiltonian, psi)
    section, found = frustrated.projector, frustrated.projector["observables"]
    assert_within_errors(section["energy"], energy, 4e-3)
    assert np.linalg.eigvalsh(hamiltonian)[0] + 0.1 < energy < frustrated.energy.mean - 0.1
    assert not section["exact"]
    assert projectors_warnings(frustrated) == []
    zz = np.diag(system.space.all_states()[:, [0, 3]].prod(axis=1))
    xx = dense(vmc.PauliSum(8, [(0.5, "xx", (0, 1)), (0.5, "yy", (0, 1))]), system.space)
    pure, mixed = ([(a @ o @ phi / (a @ phi)).real for o in (zz, xx)] for a in (phi, psi))
    assert {name: each["estimate"] for name, each in found.items()} == {"zz": "pure", "xx": "mixed"}
    assert_within_errors(found["zz"], pure[0], abs(pure[0] - mixed[0]) / 4)
    assert_within_errors(found["xx"], mixed[1], 0.01)
    assert_within_errors(found["xx"]["second_order"], (phi**2 @ (xx @ psi / psi)).real, 0.01)


def test_the_log_the_table_and_the_report_say_what_each_number_is(frustrated, capsys):
    log = (frustrated.output / "run.log").read_text()
    assert "Projector: Green's-function Monte Carlo, 128 walkers" in log
    assert "within the trained state's nodes" in log
    assert "Projector xx (mixed): " in log
    (row,) = csv.DictReader(io.StringIO(printed(capsys, "table", "--csv", frustrated.output)))
    section = result_of(frustrated.output)["projector"]
    assert float(row["projector_energy"]) == section["energy"]["mean"]
    assert float(row["pure_zz_error"]) == section["observables"]["zz"]["error"]
    assert (row["projector_exact"], "mixed_xx" in row) == ("false", True)
    printed(capsys, "report", frustrated.output)
    page = (frustrated.output / "report.html").read_text()
    assert "Projector zz (pure)" in page
    assert "the transient shaded" in page


WITH_SIGNS = {
    "complex": (FRUSTRATED, {"kind": "rbm", "alpha": 1, "symmetry": "none", "init_scale": 0.1}),
    "hubbard": (ring_of(5, "hubbard", t=[1, 0.4], u=6, n_up=2, n_down=2), {"kind": "jastrow"}),
    "integrals": ({"kind": "fcidump", "file": str(ROOT / "drivers" / "h4.fcidump")}, {}),
}


@pytest.mark.parametrize("name", cases(WITH_SIGNS, slow_ones=["hubbard", "integrals"]))
def test_any_guide_gives_the_energy_of_its_fixed_phase(name, tmp_path):
    table, model = WITH_SIGNS[name]
    error = 3e-4 if name == "integrals" else 0.01
    result = vmc.solve(config(tmp_path, table, model | {"symmetry": "none"}, target_error=error))
    energy, _ = fixed_node(*trained(tmp_path, table)[1:])
    assert_within_errors(result.projector["energy"], energy, error)
    assert not result.projector["exact"]


WITHOUT_SIGNS = {
    # The guide's phases are noise, and must not hold the walkers.
    "complex": (RING, {"kind": "rbm", "alpha": 1, "dtype": "complex", "init_scale": 0.1}, []),
    "bosons": (ring_of(5, "bose_hubbard", u=3, n_max=3, n_particles=5), {}, ["density"]),
    "fermions": (ring_of(9, "tv", v=6, n_fermions=3), {"kind": "jastrow"}, ["density"]),
    "ising": (ring_of(8, "ising", h=1.0), {"kind": "jastrow"}, []),
}


@pytest.mark.parametrize("name", cases(WITHOUT_SIGNS, slow_ones=["fermions", "ising", "complex"]))
def test_without_a_sign_problem_a_poor_guide_gives_the_exact_state(name, tmp_path):
    table, model, observables = WITHOUT_SIGNS[name]
    tables = config(tmp_path, table, model | {"symmetry": "none"}, 3, {"observables": observables})
    if name == "ising":
        tables["sampler"] = {"kind": "exact"}
    result, system = vmc.solve(tables), system_for(table)
    exact = np.linalg.eigvalsh(dense(system.hamiltonian, system.space))[0]
    assert result.projector["exact"]
    assert_within_errors(result.projector["energy"], exact, 0.01)
    # A Slater-Jastrow state starts close to the exact one.
    assert name == "fermions" or result.energy.mean > exact + 0.1
    for name in observables:
        density = result.projector["observables"][name]
        filling = table.get("n_particles", table.get("n_fermions")) / system.n_sites
        assert density["estimate"] == "pure"
        assert_within_errors(density, filling, 0.05)


@pytest.mark.slow
def test_a_named_momentum_is_kept_although_a_lower_state_has_no_signs(tmp_path):
    model = {"kind": "rbm", "momentum": 4, "spin_flip": -1}
    result = vmc.solve(config(tmp_path, RING, model, 100))
    system = system_for(RING)
    triplet = np.linalg.eigvalsh(dense(system.hamiltonian, system.space))[1]
    assert result.projector["energy"]["mean"] == pytest.approx(triplet, abs=0.05)
    # No term has the wrong sign here, but the state's zeros hold the walkers.
    assert not result.projector["exact"]


@pytest.mark.slow
def test_few_walkers_give_the_energy_of_many(tmp_path):
    section = vmc.solve(oracles.jastrow_square(tmp_path, 0.5, n_walkers=8, target_error=0.02))
    (population,) = section.projector["populations"]
    assert_within_errors(population["energy"], oracles.SQUARE[0.5].energy, 0.02)
    assert population["population_bias"] > 0.15


@pytest.mark.slow
@pytest.mark.parametrize("j2", oracles.SQUARE)
def test_a_jastrow_guide_on_4x4_gives_the_diagonalised_values(j2, tmp_path):
    section = vmc.solve(oracles.jastrow_square(tmp_path, j2, target_error=0.005)).projector
    assert_within_errors(section["energy"], oracles.SQUARE[j2].energy, 0.005)
    assert_within_errors(section["observables"]["m2"], oracles.SQUARE[j2].pure, 0.005)
    assert section["exact"] == (j2 == 0)


@pytest.mark.parametrize("name", cases(["He", "H2", "triplet He"], slow_ones=["H2", "triplet He"]))
def test_diffusion_from_a_poor_guide_gives_the_exact_energy(name, tmp_path):
    result = vmc.solve(oracles.two_electrons(tmp_path, name, n_walkers=128, target_error=4e-3))
    section, exact = result.projector, oracles.TWO_ELECTRONS[name].energy
    assert result.energy.mean > exact + 0.02
    assert_within_errors(section["energy"], exact, 4e-3)
    assert section["exact"] == (name != "triplet He")
    assert [each["time_step"] for each in section["populations"]] == [0.02, 0.04, 0.08]
    if name != "H2":
        # The virial theorem.
        assert_within_errors(section["observables"]["potential_energy"], 2 * exact, 0.1)


LOPSIDED = """
import flax.linen as nn, jax.numpy as jnp
class Lopsided(nn.Module):
    @nn.compact
    def __call__(self, x):
        r = jnp.linalg.norm(x[:, :3], axis=1)
        return self.param("norm", nn.initializers.zeros, (), float) - 1.4 * r + x[:, 2] / (1 + r)
def guide(): return Lopsided()
"""


@pytest.mark.slow
def test_t_moves_make_an_attractive_pseudopotential_exact(tmp_path, monkeypatch):
    """All its terms are negative. Left in the local energy, they would give -1.21, not -1.14."""
    core = Core(2, Channel(), (Channel(((-1.2, 0, 0.5),)),))
    monkeypatch.setattr(pyscf_input, "ccecp_core", lambda charge: core)
    (tmp_path / "guide.py").write_text(LOPSIDED)
    system = PSEUDO_ATOM | {"atoms": [["Li", 0, 0, 0]]}
    model = {"kind": "python", "factory": f"{tmp_path}/guide.py:guide"}
    tables = config(tmp_path / "run", system, model, 1, target_error=4e-3)
    result = vmc.solve(tables | {"optimizer": {"kind": "sgd"}})
    r = (step := 2e-3) * np.arange(1, 10_000)
    diagonal = 1 / step**2 - 1 / r - 1.2 * np.exp(-(r**2) / 2)
    (exact,) = eigvalsh_tridiagonal(diagonal, 0 * r[1:] - 0.5 / step**2, "i", (0, 0))
    assert result.energy.mean > exact + 0.1
    assert result.projector["exact"]
    assert_within_errors(result.projector["energy"], exact, 4e-3)


def series_of(folder):
    section = result_of(folder)["projector"]
    numbers = [each["energies"] for each in section["populations"]]
    return np.hstack([*numbers, *(np.ravel(e["mean"]) for e in section["observables"].values())])


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize(
    ("system", "model", "measure"),
    [
        (FRUSTRATED, None, {"operators": ZZ}),
        slow(PSEUDO_ATOM, TINY_NETWORK, {"observables": ["dipole"]}),
    ],
)
def test_three_ranks_and_a_kill_give_the_series_of_one(system, model, measure, tmp_path):
    tables = config(tmp_path / "whole", system, model, 2, measure, n_walkers=50, target_error=1)
    tables["run"] |= {"checkpoint_minutes": 1e-3}
    vmc.solve(tables)
    path, parts = tmp_path / "c.toml", tmp_path / "parts"
    write_config(path, tables | {"output": str(parts)})

    def is_under_way():
        stored = parts / "checkpoints" / "progress.h5"
        return stored.exists() and b"lineages" in stored.read_bytes()

    with running(command("-m", "vmc.run", path, ranks=3)) as process:
        wait_for(is_under_way, process)
        process.send_signal(signal.SIGKILL)
        finish(process)
    assert result_of(parts)["status"] == "unfinished"
    assert "Going on from" in succeed("-m", "vmc.run", path, ranks=2).stdout
    np.testing.assert_allclose(series_of(parts), series_of(tmp_path / "whole"), atol=1e-7)
    assert [each.name for each in parts.glob("result*")] == ["result.json"]


def test_a_stored_run_takes_a_projector_later_and_keeps_its_result_if_that_collapses(tmp_path):
    tables = config(tmp_path, RING, steps=1, target_error=1)
    first = vmc.solve({key: table for key, table in tables.items() if key != "projector"})
    with pytest.raises(vmc.DivergedError, match=r"collapsed: in a time step of 10, the weight of"):
        vmc.solve(tables | {"projector": {"time_step": 10, "n_walkers": 512, "max_minutes": 1}})
    assert result_of(tmp_path)["energy"]["mean"] == first.energy.mean
    later = vmc.solve(tables | {"projector": {"max_minutes": 1e-4}})
    assert (later.steps, later.status) == (1, "finished")
    assert result_of(tmp_path)["projector"]["energy"]["error"] is None
    assert "too short" in projectors_warnings(later)[0]


def test_a_stored_config_gets_the_walkers_of_the_given_one(tmp_path):
    tables = {"system": HELIUM, "run": {"max_minutes": 0.1}, "projector": {}}
    tables["output"] = tmp_path / "run"
    (tmp_path / "stored.toml").write_text(text := entry.check(tables))
    many = entry.check(tables | {"sampler": {"n_samples": 640, "n_chains": 640}})
    assert (count := int(re.findall(r"Carlo, (\d+) walkers", text)[0])) < 256
    assert f"Carlo, {count} walkers" in entry.check(
        tmp_path / "stored.toml", [f"output={tmp_path}/o"]
    )
    assert "Carlo, 640 walkers" in many


SU2 = {"kind": "couplings", "n_sites": 2, "exchange": [[0, 1, 1.0]], "walkers": "su2"}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"system": ring_of(4, "ising", h=1, dissipation={"decay": 1})}, "a steady state"),
        ({"system": SU2}, r"SU\(2\) walkers"),
        ({"system": RING | {"n_states": 2}}, "system.n_states is 2"),
        ({"system": ring_of(4, "ising", h=0)}, "is diagonal"),
        ({"system": RING, "evolve": {"time": 1, "system": {"j": 2}}}, "a state in time"),
        ({"system": RING, "projector": {"time_step": [0.1, 0.2]}}, "no error to extrapolate"),
        ({"system": HELIUM, "projector": {"time_step": 100}}, "time_step must be at most"),
        ({"system": RING, "projector": {"n_walkers": 1}}, "projector.n_walkers"),
        ({"system": RING, "projector": {"walkers": 8}}, "Did you mean 'n_walkers'"),
    ],
)
def test_what_cannot_be_projected_is_refused_before_training(tables, message, tmp_path):
    with pytest.raises(vmc.InputError, match=message):
        entry.solve({"output": tmp_path / "run", "projector": {}} | tables)
    assert not (tmp_path / "run").exists()


@given(st.lists(st.sampled_from([0, 0.1, 1, 7.5]), min_size=6, max_size=6), st.integers(0, 99))
def test_the_comb_takes_each_walker_as_often_as_its_weight_says(weights, seed):
    weights = np.array([*weights, 0.3, 0])
    counts = np.bincount(comb(weights, jax.random.key(seed), 11), minlength=len(weights))
    assert np.all(abs(counts - 11 * weights / weights.sum()) < 1)


@pytest.mark.parametrize("memory", [0.0, 0.7])
def test_a_series_with_a_transient_has_honest_error_bars(memory):
    zeros, misses = np.zeros(400), []
    for seed in range(400):
        noise = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=400))
        found = estimate(Series(noise + 300 * np.exp(-np.arange(400) / 4), *4 * [zeros]))
        misses.append(abs(found.mean) / found.error)
    assert 0.9 < np.mean(np.less(misses, 2)) < 0.99


@given(st.lists(st.integers(1, 50), min_size=2, max_size=5, unique=True), st.floats(-9, 9))
def test_a_straight_line_is_extrapolated_exactly(steps, slope):
    assert to_no_time_step(steps) @ (3 + slope * np.array(steps)) == pytest.approx(3)
