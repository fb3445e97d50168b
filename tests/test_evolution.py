"""Real time, against the exponential of dense matrices and against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built import dense, ring_of, system_for
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

import vmc
from launch import result_of, succeed, write_config
from tiers import cases
from vmc.algorithms.stepping import Stepping
from vmc.algorithms.velocities import Rates
from vmc.cli.main import main
from vmc.config.evolve_table import at_time
from vmc.job import entry
from vmc.models.symmetric_rbm import SymmetricRBM
from vmc.models.table import AmplitudeTable, Listing
from vmc.operators.drives import Interpolated
from vmc.samplers.blurred import Blurred
from vmc.samplers.exact import OrbitSum
from vmc.spaces.groups import Group

ISING = ring_of(6, "ising", h=1.0)
RAMP = {"times": [0, 0.2, 0.3], "values": [2.0, 1.0, 1.2]}


def angle(one, other):
    one, other = (v / np.linalg.norm(v) for v in (one, other))
    return np.arcsin(min(np.linalg.norm(one - np.vdot(other, one) * other), 1))


def matrix(table, space=None):
    system = system_for(table)
    return dense(system.hamiltonian, space or system.space)


def state_in(folder, space):
    return np.exp(vmc.load(folder).predict(space.all_states()))


def test_all_amplitudes_follow_the_exponential_to_the_second_order():
    system = system_for(ring_of(4, "ising", h=0.7))
    sampler, model = vmc.ExactSum(system.space), AmplitudeTable(Listing(system.space))
    state = vmc.VariationalState(sampler, model, seed=1)
    first, params, errors = state.to_array(), state.parameters, []
    exact = expm(-0.1j * dense(system.hamiltonian, system.space)) @ first
    for step in (5e-4, 2.5e-4):
        state.parameters = params
        driver = vmc.TDVP(system.hamiltonian, variational_state=state, step=step)
        driver.run(0.1)
        errors.append(angle(state.to_array(), exact))
        assert errors[-1] < driver.error_bound < 2 * errors[-1]
    assert errors[1] < 1e-6
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.01)


@pytest.mark.slow
def test_a_script_may_give_the_hamiltonian_as_a_function_of_time():
    sites = vmc.Sites("spin", 2)
    field = sites.operator("X", 0) + sites.operator("X", 1)
    state = vmc.VariationalState(
        vmc.ExactSum(sites.space()), AmplitudeTable(Listing(sites.space()))
    )
    state.parameters = {"amplitudes": np.array([1, 1e-9, 1e-9, 1e-9], complex)}
    driver = vmc.TDVP(lambda time: 2 * time * field, variational_state=state, tolerance=1e-5)
    found = driver.run(1.0, observables={"z": sites.operator("Z", 0)}, measure_every=0.25)
    expected = np.cos(2 * np.linspace(0, 1, 5) ** 2) * sites.space().all_states()[0, 0]
    np.testing.assert_allclose(found["observables"]["z"]["mean"], expected, atol=1e-4)


def test_a_jastrow_state_under_ising_couplings_gives_the_closed_form(tmp_path):
    config = {"system": ISING | {"h": 0.0}, "model": {"kind": "jastrow"}, "output": tmp_path}
    found = vmc.solve(config | {"evolve": {"start": "x", "time": 0.5}}).evolution
    assert found["time"] == pytest.approx(np.linspace(0, 0.5, 11))
    expected = np.cos(2 * np.array(found["time"])) ** 2
    np.testing.assert_allclose(found["observables"]["magnetization_x"]["mean"], expected, atol=1e-7)


def basis_state(space, configuration):
    return 1.0 * (space.all_states() == configuration).all(axis=1)


HUBBARD = ring_of(4, "hubbard", u=4, n_up=2, n_down=2)
SAMPLED = {"sampler": {"n_samples": 512}, "measure": {"n_samples": 1024}}
QUENCHES = {
    "a ramp from the ground state": (ISING, {"system": {"h": RAMP}}, {}),
    "samples that start on a basis state": (
        ISING,
        {"start": "z"},
        SAMPLED | {"model": {"kind": "rbm_symm", "alpha": 4}},
    ),
    "a network from its ground state": (
        ISING | {"h": 2.0},
        {"system": {"h": 0.5}},
        {"model": {"kind": "rbm_symm", "alpha": 4}},
    ),
    "electrons from the Neel state": (HUBBARD, {"start": "neel"}, {}),
    "pairs from the Neel state": (
        HUBBARD,
        {"start": "neel"},
        {"model": {"kind": "pair_product", "units": 2}},
    ),
    "bosons": (ring_of(4, "bose_hubbard", u=2, n_particles=4), {"start": [1, 1, 1, 1]}, {}),
    "spins 1 on a network": (
        ring_of(3, "heisenberg", s=1, delta=0.3),
        {"start": "x"},
        {"model": {"kind": "rbm_symm", "alpha": 8}},
    ),
}


@pytest.mark.parametrize("name", cases(QUENCHES, slow_ones=[*QUENCHES][1:]))
def test_the_bound_holds_and_is_close(name, tmp_path):
    table, evolve, tables = QUENCHES[name]
    config = {"system": table, "evolve": evolve | {"time": 0.3}, "output": tmp_path} | tables
    result, space = vmc.solve(config), entry.prepare(config).system.space
    start = evolve.get("start")
    if start is None:
        exact = np.linalg.eigh(matrix(table))[1][:, 0]
    elif start == "x":
        exact = np.prod(np.sqrt(2.0) ** (space.all_states() == 0), axis=1)
    else:
        values = {"z": [1] * 6, "neel": [0, 1, 0, 1, 1, 0, 1, 0]}.get(str(start), start)
        exact = basis_state(space, values)
    later = evolve.get("system", {})
    if later.get("h") is RAMP:
        couplings = matrix(table | {"h": 0})
        field = matrix(table | {"h": 1}) - couplings
        for middle in np.arange(0.0005, 0.3, 0.001):
            exact = expm(-0.001j * (couplings + at_time(RAMP, middle) * field)) @ exact
    else:
        exact = expm(-0.3j * matrix(table | later, space)) @ exact
    distance, bound = angle(state_in(tmp_path, space), exact), result.evolution["error_bound"][-1]
    assert distance < bound < min(20 * distance, 0.2)
    assert not result.warnings


def test_blurred_samples_reach_zeros_and_keep_the_means():
    system = system_for(ISING)
    chains = vmc.Metropolis(vmc.FlipRule(system.space), n_samples=8192, n_burn_in=40)
    state = vmc.VariationalState(Blurred.of(chains, system.hamiltonian.rows), vmc.RBM(init_scale=0))
    state.parameters = state.parameters | {"visible_bias": np.full(6, 4.0)}
    flipped = (state.sample() < 0).sum(axis=2)
    # So few of |psi|^2 would be flipped that no sample would show it.
    assert (flipped == 1).mean() == pytest.approx(0.3, abs=0.02)
    assert (state.weights() * flipped).sum() == pytest.approx(6 * np.exp(-16), rel=0.06)


def test_a_sum_over_orbits_is_that_over_all_states():
    system, shifts = system_for(ISING), Group.of_sites([np.roll(range(6), k) for k in range(6)])
    model = SymmetricRBM(shifts, 2, complex, 0.3)
    whole, short = (
        vmc.VariationalState(sampler, model).expect(system.hamiltonian)
        for sampler in (vmc.ExactSum(system.space), OrbitSum(system.space, shifts))
    )
    assert OrbitSum(system.space, shifts).n_samples == 14
    assert (short.mean, short.variance) == pytest.approx((whole.mean, whole.variance))


RYDBERG = ring_of(3, "rydberg", detuning=1.0)
RADIUS = {"times": [0.1, 0.5, 1], "values": [1.0, 1.4, 0.9]}


def rydberg_at(time):
    return system_for(RYDBERG | {"radius": at_time(RADIUS, time), "omega": 1 + min(time, 1)})


@pytest.fixture(scope="module")
def drive():
    return Interpolated(lambda time: rydberg_at(time).hamiltonian, RADIUS["times"])


@given(time=st.floats(0, 1.5))
def test_a_ramp_that_enters_with_a_power_is_interpolated_exactly(drive, time):
    system = rydberg_at(time)
    x, elements = jnp.asarray(system.space.all_states()), jax.jit(type(drive.at(0)).elements)
    np.testing.assert_allclose(elements(drive.at(time), x), elements(system.hamiltonian.rows, x))
    assert jax.tree.structure(drive.at(time)) == jax.tree.structure(drive.at(0))


@pytest.mark.mpi
@pytest.mark.slow
def test_a_longer_time_goes_on_alike_on_other_ranks(tmp_path):
    evolve = {"start": "x", "time": 0.1, "measure_every": 0.05, "system": {"h": RAMP}}
    config = {"system": ISING, "evolve": evolve, "model": {"kind": "rbm_symm", "alpha": 4}}
    path = write_config(tmp_path / "c.toml", config | SAMPLED | {"output": "parts"})
    succeed("-m", "vmc.run", path, "--set=evolve.time=0.05", ranks=3)
    succeed("-m", "vmc.run", path)
    whole = vmc.solve(path, overrides=[f"output={tmp_path}/whole"]).evolution
    parts = result_of(tmp_path / "parts")["evolution"]
    assert parts["time"] == whole["time"] == [0, 0.05, 0.1]
    np.testing.assert_allclose(parts["energy"]["mean"], whole["energy"]["mean"], atol=1e-4)
    assert main(["report", str(tmp_path / "parts")]) == 0
    page = (tmp_path / "parts" / "report.html").read_text()
    assert "magnetization_x</figcaption>" in page
    assert "Convergence" not in page


@pytest.mark.slow
def test_a_start_from_another_run_is_that_runs_state(tmp_path):
    table, model = ring_of(6, "heisenberg"), {"kind": "rbm", "alpha": 1}
    vmc.solve({"system": table, "model": model, "run": {"steps": 5}, "output": tmp_path / "first"})
    evolve = {"start": {"run": tmp_path / "first"}, "time": 0.02, "system": {"delta": 0.5}}
    config = {"system": table, "model": {"kind": "rbm"}, "evolve": evolve}
    result, space = vmc.solve(config | {"output": tmp_path / "next"}), system_for(table).space
    exact = expm(-0.02j * matrix(table | {"delta": 0.5}, space)) @ state_in(
        tmp_path / "first", space
    )
    assert result.evolution["error_bound"][0] < 1e-9
    assert angle(state_in(tmp_path / "next", space), exact) < result.evolution["error_bound"][-1]


@pytest.mark.slow
def test_a_model_that_cannot_follow_says_from_when(tmp_path):
    config = {"system": ISING, "model": {"kind": "jastrow"}, "output": tmp_path}
    result = vmc.solve(config | {"evolve": {"start": "x", "time": 1.0}})
    assert 0.1 < (time := result.evolution["trusted_until"]) < 1
    assert f"not to be trusted from t = {time:.3g}" in result.warnings[0]


def test_a_defect_that_no_shorter_step_mends_does_not_stall_the_steps():
    stepping, overfitted = Stepping(1.0, 2e-3), Rates(speed=1.0, misfit=0.0, change=0.0)
    assert stepping.growth(0.1, overfitted, defect_rate=0.9) < 1
    assert stepping.growth(stepping.first_step, overfitted, defect_rate=0.9) > 1


HEISENBERG = ring_of(6, "heisenberg", total_sz=0)


@pytest.mark.parametrize(
    ("system", "evolve", "key"),
    [
        (ISING, {"system": {"lattice": {"kind": "chain", "size": [8]}}}, "evolve.system.lattice"),
        (HEISENBERG, {"system": {"total_sz": 1}}, "evolve.system.total_sz"),
        (ISING, {"system": {"h": {"times": [0, 1, 1], "values": [1, 2, 3]}}}, "evolve.system.h"),
        (ISING, {"system": {"h": {"times": [0, 1], "values": [1]}}}, "evolve.system.h"),
        (ISING, {"system": {"field": 1}}, "evolve.system.field"),
        (HEISENBERG, {"start": "z"}, "evolve.start"),
        (HEISENBERG, {"start": "x"}, "evolve.start"),
        (ring_of(5, "ising", h=1), {"start": "neel"}, "evolve.start"),
        (ISING, {"start": [1, 0, 1, 1, 1, 1]}, "evolve.start"),
        (ISING, {"start": {"run": "nowhere"}}, "evolve.start"),
        (ISING | {"n_states": 2}, {}, "evolve"),
    ],
)
def test_bad_input_is_refused_by_its_key(system, evolve, key, tmp_path):
    config = {"system": system, "evolve": evolve | {"time": 1}, "output": tmp_path / "out"}
    with pytest.raises(vmc.InputError, match=key):
        vmc.solve(config)
    assert not (tmp_path / "out").exists()


def from_an_ordered_ring(folder, n_sites, h, **tables):
    system = ring_of(n_sites, "ising", j=-1.0, h=h)
    evolve = {"system": {"h": 0.5}, "time": 0.01, "measure_every": 0.01}
    return vmc.solve({"system": system, "evolve": evolve, "output": folder} | tables)


def transverse_magnetization(n_sites, h):
    """That of the even ground state, from its free fermions."""
    k = np.pi * (2 * np.arange(n_sites) + 1) / n_sites
    return np.mean((abs(h) - np.cos(k)) / np.hypot(abs(h) - np.cos(k), np.sin(k))) * np.sign(h)


# The two lowest levels lie 1e-14, 2e-7 and 2e-12 apart.
@pytest.mark.parametrize(
    ("n_sites", "h"),
    [
        (6, 0.005),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [(11, -0.28), (16, 0.2)]),
    ],
)
def test_an_ordered_phase_starts_from_its_one_ground_state(n_sites, h, tmp_path):
    found = from_an_ordered_ring(tmp_path, n_sites, h).evolution["observables"]
    assert found["magnetization_z"]["mean"] == pytest.approx([0, 0], abs=1e-5)
    expected = transverse_magnetization(n_sites, h)
    assert found["magnetization_x"]["mean"][0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow
def test_a_network_starts_from_both_sides_of_an_ordered_phase(tmp_path):
    result = from_an_ordered_ring(tmp_path, 10, 0.2, model={"kind": "rbm_symm", "alpha": 2})
    found = result.evolution["observables"]
    assert found["magnetization_z"]["mean"] == pytest.approx([0, 0], abs=1e-9)
    expected = transverse_magnetization(10, 0.2)
    assert found["magnetization_x"]["mean"][0] == pytest.approx(expected, abs=2e-3)
    assert not result.warnings


@pytest.mark.slow
def test_the_bound_covers_a_network_that_has_taken_one_side(tmp_path):
    model = {"kind": "rbm_symm", "alpha": 2, "spin_flip": 0}
    brief = {"sampler": {"n_samples": 256, "n_chains": 2}, "run": {"steps": 150}}
    found = from_an_ordered_ring(tmp_path, 10, 0.2, model=model, **brief).evolution
    exact = np.linalg.eigh(matrix(ring_of(10, "ising", j=-1.0, h=0.2)))[1][:, 0]
    start = state_in(tmp_path / "ground", vmc.SpinSpace(10))
    assert found["error_bound"][0] == pytest.approx(angle(start, exact), abs=0.1)
    assert found["trusted_until"] == 0


@pytest.mark.parametrize(
    ("system", "count"),
    [
        (ring_of(6, "ising", j=-1.0, h=0.0), "2"),
        (ring_of(20, "ising", j=-1.0, h=0.0), "2 or more"),
        pytest.param(ring_of(13, "heisenberg", total_sz=0.5), "2", marks=pytest.mark.slow),
    ],
)
def test_a_degenerate_ground_level_is_no_start(system, count, tmp_path):
    config = {"system": system, "evolve": {"system": {"h": 0.5}, "time": 0.01}, "output": tmp_path}
    with pytest.raises(vmc.InputError, match=f"degenerate, with {count} states.*small field"):
        vmc.solve(config)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("n_sites", "is_degenerate"), [(7, True), (6, False)])
def test_a_network_that_holds_one_state_of_a_multiplet_is_not_trusted(
    n_sites, is_degenerate, tmp_path
):
    """An odd ring has its ground states at two opposite momenta."""
    evolve = {"system": {"delta": 0.5}, "time": 0.01, "measure_every": 0.01}
    config = {"system": ring_of(n_sites, "heisenberg"), "evolve": evolve, "output": tmp_path}
    result = vmc.solve(config | {"model": {"kind": "rbm_symm", "alpha": 4}})
    assert (result.evolution["trusted_until"] == 0) == is_degenerate
    assert any("degenerate" in line for line in result.warnings) == is_degenerate
