"""An optimiser that keeps what it has: real steps, setbacks and the budget."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmc
from launch import metrics_of, result_of, succeed, write_config
from oracles import dense_pauli, ising_terms
from vmc.algorithms.driver import Budget
from vmc.algorithms.guard import Duties, Guard
from vmc.algorithms.history import History
from vmc.algorithms.stopping import Ending
from vmc.job import entry
from vmc.parallel.communicator import single_process
from vmc.parallel.world import world
from vmc.preconditioners.trust import distances, halvings_needed

ISING = {"kind": "ising", "lattice": {"kind": "chain", "size": 6}, "h": 1}
EXACT = np.linalg.eigvalsh(dense_pauli(6, ising_terms(6, 1.0)))[0]
PLAIN = {"kind": "rbm", "alpha": 1, "symmetry": "none"}


def config_of(folder, steps, **tables):
    run = {"steps": steps, "checkpoint_every": 5, "kernels": "jax", "tensorboard": False}
    sampler = {"n_samples": 256, "n_chains": 64}
    config = {"output": str(folder), "system": ISING, "model": PLAIN, "sampler": sampler}
    return config | {"run": run} | tables


def with_a_rising_rate(folder, steps):
    """SR without a bound, whose rate becomes unstable long after it has converged."""
    rate = {"kind": "exponential", "start": 0.05, "end": 0.3, "steps": 100}
    optimizer = {"learning_rate": rate, "diag_shift": 1e-3}
    return config_of(folder, steps, optimizer=optimizer, sampler={"kind": "exact"})


def with_frozen_chains(folder, steps):
    return config_of(folder, steps, model=PLAIN | {"init_scale": 3.0})


def dense_distance(before, after):
    overlap = abs(np.vdot(before, after)) / np.linalg.norm(before) / np.linalg.norm(after)
    return np.sqrt(-2 * np.log(overlap))


def test_the_distance_is_that_of_the_dense_states_whatever_their_norms():
    rng = np.random.default_rng(0)
    before, after = rng.normal(size=(2, 2, 12)) + 1j * rng.normal(size=(2, 2, 12))
    weights = np.abs(before) ** 2 / (np.abs(before) ** 2).sum(axis=1, keepdims=True)
    log_ratios = np.log(after / before) + 5000
    padded = (np.pad(weights, ((0, 0), (0, 1))), np.c_[log_ratios, [np.nan] * 2])
    found = distances(*(jnp.asarray(each)[..., None] for each in padded), single_process())
    np.testing.assert_allclose(found, list(map(dense_distance, before, after)), rtol=1e-9)


def test_a_step_is_halved_until_its_higher_orders_are_small(tmp_path):
    """At the weights 0, an RBM changes only to second order."""
    plan = entry.prepare(config_of(tmp_path, 1, sampler={"kind": "exact"}))
    psi = plan.psi.replace(params=jax.tree.map(jnp.zeros_like, plan.psi.params))
    step = jax.tree.map(lambda p: 30 * p * (p.ndim == 2), plan.psi.params)
    _, batch = plan.algorithm.chains.sample(psi, plan.algorithm.chains.scatter(), 0, 0)

    def dense(halvings):
        logs = np.log(np.cosh(batch.rows @ step["Dense"]["kernel"] / 2**halvings)).sum(axis=1)
        return dense_distance(np.ones(64), np.exp(logs))

    check = jax.jit(lambda planned: halvings_needed(psi, step, batch, planned, single_process()))
    assert check(dense(0)) == (0, pytest.approx(dense(0)))
    # Each halving takes 4 from the real length and 2 from the planned one.
    assert check(8 * dense(3)) == (3, pytest.approx(dense(3)))


def test_a_run_that_is_thrown_off_goes_back_and_calms_down(tmp_path):
    result = vmc.solve(with_a_rising_rate(tmp_path, 180))
    metrics = metrics_of(tmp_path)
    first = np.flatnonzero(metrics["undone"])[0]
    assert metrics["energy"][first] > EXACT + 0.1
    assert metrics["energy"][first + 1] == pytest.approx(EXACT, rel=1e-3)
    assert metrics["learning_rate"][first + 1] < 0.8 * metrics["learning_rate"][first]
    assert result.energy.mean == pytest.approx(EXACT, rel=1e-3)


def test_a_state_that_is_thrown_off_at_the_end_is_not_published(tmp_path):
    result = vmc.solve(with_a_rising_rate(tmp_path, 105))
    metrics = metrics_of(tmp_path)
    assert not metrics["undone"].any()
    assert metrics["energy"][-1] > EXACT + 0.1
    assert result.energy.mean == pytest.approx(EXACT, rel=1e-3)
    assert not any("collapsed" in warning for warning in result.warnings)
    stored = vmc.load(tmp_path).to_array()
    energy = stored @ dense_pauli(6, ising_terms(6, 1.0)) @ stored
    assert energy == pytest.approx(result.energy.mean)


def test_a_resume_that_may_not_go_back_publishes_its_last_state(tmp_path):
    def solve(steps, *overrides):
        stop = "stop={rule='converged', patience=1000, below=1e-9}"
        return vmc.solve(with_a_rising_rate(tmp_path, steps), overrides=[stop, *overrides])

    solve(80)
    solve(105, "run.max_retries=0")
    assert metrics_of(tmp_path)["energy"][-1] > EXACT + 0.1
    assert "Finishing from step" not in (tmp_path / "run.log").read_text()


def test_a_run_that_starts_with_frozen_chains_is_not_called_converged(tmp_path):
    result = vmc.solve(with_frozen_chains(tmp_path, 60))
    assert result.energy.mean > 0.9 * EXACT
    assert not result.convergence["converged"]


class Interrupt(vmc.Callback):
    def __init__(self, step):
        self.step = step

    def before_step(self, run):
        if run.step == self.step:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_a_resume_just_before_a_run_goes_back_changes_no_bit(tmp_path):
    whole = vmc.solve(with_a_rising_rate(tmp_path / "a", 180))
    step = np.flatnonzero(metrics_of(tmp_path / "a")["undone"])[0] + 1
    with pytest.raises(KeyboardInterrupt):
        vmc.solve(with_a_rising_rate(tmp_path / "b", 180), callbacks=[Interrupt(step - 3)])
    assert vmc.solve(with_a_rising_rate(tmp_path / "b", 180)).energy == whole.energy
    for name in ("undone", "energy", "learning_rate"):
        np.testing.assert_array_equal(*(metrics_of(tmp_path / run)[name] for run in "ab"))


@pytest.mark.slow
@pytest.mark.mpi
def test_going_back_does_not_depend_on_the_rank_count(tmp_path):
    alone = vmc.solve(with_a_rising_rate(tmp_path / "a", 180))
    succeed(
        "-m",
        "vmc.run",
        write_config(tmp_path / "b.toml", with_a_rising_rate(tmp_path / "b", 180)),
        ranks=3,
    )
    one, three = (metrics_of(tmp_path / run) for run in "ab")
    assert one["undone"].any()
    for name in {"undone", "halvings"} & one.keys():
        np.testing.assert_array_equal(one[name], three[name])
    assert result_of(tmp_path / "b")["energy"]["mean"] == pytest.approx(alone.energy.mean, rel=1e-7)


def test_the_schedules_end_with_the_limit_that_comes_first():
    budget = Budget(steps=1000, seconds=100)
    assert budget.progress(10, 100).fraction == pytest.approx(1)
    assert 0.3 < budget.progress(5, 50).fraction <= 0.5
    # A run that has time to spare does not depend on the clock, however long it compiles.
    assert budget.progress(1, 15).fraction == 0.001
    assert budget.progress(900, 90).fraction == 0.9


@pytest.mark.parametrize(("gain", "is_undone"), [(0.0, True), (0.01, False)])
def test_an_acceptance_that_falls_with_no_gain_in_energy_is_undone(tmp_path, gain, is_undone):
    """As in a collapse, the error bar shrinks too, so each step would pass for the best so far."""
    plan = entry.prepare(config_of(tmp_path, 100))
    state, guard = (
        plan.algorithm.init(plan.psi),
        Guard(plan.algorithm, plan.psi.params, History(), Duties(1.0), Ending(world())),
    )
    for step in range(1, 101):
        share = 0.98**step
        metrics = {
            "energy": -7 - gain * step,
            "energy_error": 0.01 * share,
            "acceptance": share / 5,
        }
        guard.amended(state.replace(step=step), metrics)
        if metrics["undone"]:
            break
    assert metrics["undone"] == is_undone
    assert (guard.memory.kept_step < 30) == is_undone


def test_a_nearly_classical_state_may_lose_its_acceptance(tmp_path):
    config = config_of(tmp_path, 150, system=ISING | {"h": 0.1})
    result, metrics = vmc.solve(config), metrics_of(tmp_path)
    assert metrics["acceptance"][-1] < metrics["acceptance"][0] / 10
    assert not metrics["undone"].any()
    exact = np.linalg.eigvalsh(dense_pauli(6, ising_terms(6, 0.1)))[0]
    assert result.energy.mean == pytest.approx(exact, rel=1e-3)
