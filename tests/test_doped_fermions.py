"""What doped fermions need beside their models: moves, starts, and a name for their order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built import dense, ring_of, system_for
from hypothesis import given, settings
from hypothesis import strategies as st

import vmc
from benchmarks.references import on_lattice
from tiers import slow
from vmc.config.schema import Model
from vmc.job import entry
from vmc.job.searches.contest import Contest
from vmc.kinds.models.pairs.pairings import plain_pairing
from vmc.kinds.models.pairs.starts import PairStarts
from vmc.kinds.observables import ORDER, Request
from vmc.measure.accumulators import Blocks
from vmc.measure.passes import SampleRows
from vmc.samplers.rules import Conditions
from vmc.samplers.swaps import SwapRule
from vmc.spaces.fermions import FermionSpace
from vmc.systems.fermions.stripes import likely_stripes


def hubbard(size, count, **keys):
    return on_lattice("hubbard", "square", size, u=8, n_up=count, n_down=count) | keys


def proposal_matrix(rule, shares):
    """Return q(x -> x') by a grid of lots that every count of open hops divides, and q' / q."""
    states, lots = rule.space.all_states(), (np.arange(5040) + 0.5) / 5040
    codes, places = states @ 2 ** np.arange(states.shape[1]), np.arange(len(states))
    x, rows = jnp.asarray(2 * states - 1).repeat(len(lots), axis=0), places.repeat(len(lots))
    rule = rule.under(Conditions(None, None, np.tile(shares, (len(x), 1))))
    chances, corrections = np.zeros((2, len(shares), len(states), len(states)))
    propose = jax.jit(lambda noise: rule.propose(rule.start(x), x, noise)[:2])
    for kind, middle in enumerate(np.cumsum(shares) - shares / 2):
        noise = np.column_stack([np.tile(lots, len(states)), np.full((len(x), 2), middle)])
        proposal, correction = jax.device_get(propose(noise))
        matches = ((proposal.x > 0) @ 2 ** np.arange(states.shape[1]))[:, None] == codes
        assert matches.any(axis=1)[correction > 0].all()
        columns = matches.argmax(axis=1)
        np.add.at(chances[kind], (rows, columns), (correction > 0) / len(lots))
        np.maximum.at(corrections[kind], (rows, columns), correction)
    return chances, corrections


@pytest.mark.parametrize(
    "space",
    [FermionSpace(4, (2, 1)), FermionSpace(4, (2, 1), False), slow(FermionSpace(5, (2,)))],
)
def test_swaps_keep_detailed_balance_and_reach_every_state(space):
    rule = SwapRule(space, [(i, i + 1) for i in range(space.n_orbitals - 1)])
    chances, corrections = proposal_matrix(rule, np.array(rule.initial_tuning))
    np.testing.assert_allclose(chances * corrections, chances.swapaxes(1, 2), atol=1e-9)
    near = chances[: len(chances) // 2].sum(axis=0) + np.eye(space.n_states)
    assert np.linalg.matrix_power(near, 12).all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_the_shares_of_the_moves_follow_their_acceptance_and_none_dies_out(acceptance):
    rule = SwapRule(FermionSpace(6, (2, 2)), [(i, i + 1) for i in range(5)])
    shares = np.array(rule.initial_tuning)
    for _ in range(60):
        shares = rule.adapted(shares, shares * acceptance)
    assert shares.sum() == pytest.approx(1)
    assert shares.min() > 0.03
    assert (shares[1] - shares[0]) * (acceptance[1] - acceptance[0]) >= -1e-9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "model"),
    [
        (ring_of(6, "tj", j=0.5, n_up=2, n_down=2), {"kind": "pair_product", "momentum": 0}),
        (ring_of(6, "hubbard", u=12, n_up=3, n_down=2), {"kind": "dense_backflow"}),
    ],
)
def test_chains_of_swaps_give_the_energy_of_an_exact_sum(table, model, tmp_path):
    tables = {"system": table, "model": model | {"spin_flip": 0}, "run": {"steps": 10}}
    sampled = vmc.solve(tables | {"measure": {"n_samples": 100_000}, "output": tmp_path})
    psi, system = vmc.load(tmp_path)._psi, system_for(table)
    states = system.space.all_states()
    vector = np.exp(jax.jit(type(psi).log_amplitudes)(psi, states))
    exact = np.vdot(vector, dense(system.hamiltonian, system.space) @ vector) / np.vdot(
        vector, vector
    )
    assert sampled.energy.mean == pytest.approx(exact.real, abs=4 * sampled.energy.error)


@pytest.mark.parametrize(
    ("start", "twist"),
    [("d_wave", None), slow("s_wave", None), ("d_wave", [0.5, 0]), slow("orbitals_1", [0.2, 0])],
)
def test_a_start_of_paired_electrons_lies_near_the_fermi_sea(start, twist, tmp_path):
    table = hubbard([3, 3], 2, u=0)
    table["lattice"] |= {"twist": twist} if twist else {}
    model = {"kind": "pair_product", "start": start, "symmetry": "none", "spin_flip": 0, "units": 0}
    plan = entry.prepare({"system": table, "model": model, "run": {"steps": 1}, "output": tmp_path})
    states, matrix = (
        plan.system.space.all_states(),
        dense(plan.system.hamiltonian, plan.system.space),
    )
    vector = np.exp(jax.jit(type(plan.psi).log_amplitudes)(plan.psi, states)) * plan.psi.sign(
        states
    )
    energy = (np.vdot(vector, matrix @ vector) / np.vdot(vector, vector)).real
    lowest = 2 * np.linalg.eigvalsh(plan.system.quadratic.hopping[0])[:2].sum()
    assert lowest <= energy < 0.85 * lowest


@pytest.mark.parametrize(
    ("table", "names"),
    [
        (hubbard([16, 4], 28), ["stripes_8", "stripes_4", "stripes_2.67", "neel"]),
        (hubbard([8, 8], 28), ["stripes_4", "neel"]),
        (hubbard([8, 8], 32), []),
        (hubbard([8, 8], 28, u=-4), []),
    ],
)
def test_the_stripes_that_are_tried_follow_from_the_holes(table, names):
    system = system_for(table)
    starts = PairStarts(system, plain_pairing(Model(), system), False)
    assert [name for name in starts.names if name.startswith(("stripes", "neel"))] == names


@pytest.mark.slow
def test_stripes_that_a_search_leaves_open_are_named_in_the_result(tmp_path, monkeypatch):
    search = Contest.among_starts

    def undecided(contest, effort):
        return search(contest, effort)._replace(doubted=("orbitals_1", *contest.trials.stripes))

    monkeypatch.setattr(Contest, "among_starts", undecided)
    model = {"kind": "pair_product", "symmetry": "none"}
    tables = {"system": hubbard([8, 2], 7), "model": model, "run": {"steps": 200}}
    result = vmc.solve(tables | {"sampler": {"n_samples": 64}, "output": tmp_path})
    assert any('could not rule out model.start = "stripes' in line for line in result.warnings)


def order_of(system, x):
    estimator = ORDER.estimator(Request("order", system, None, None))
    rows = SampleRows(jnp.asarray(x), None, None, None)
    channels = np.asarray(estimator.channels(None, rows)).reshape(20, len(x) // 20, -1)
    blocks = Blocks(channels.mean(axis=1), np.ones(20), len(x), is_exact=False)
    return estimator.results(blocks)["order"]


@pytest.mark.parametrize(
    ("number", "expected"),
    [(0, {"name": "stripes", "period": 8}), (1, {"name": "stripes", "period": 4})],
)
def test_the_order_of_a_striped_mean_field_is_named_with_its_period(number, expected):
    system = system_for(hubbard([16, 4], 28))
    stripes = likely_stripes(system.space, system.quadratic, system.graph)[number]
    orbitals = np.linalg.eigh(stripes.fock(system.space, system.quadratic))[1][..., :28]
    # Each site is drawn by itself, with the densities of the mean field.
    x = np.random.default_rng(0).random((40_000, 128)) < (orbitals**2).sum(axis=2).ravel()
    assert order_of(system, x).items() >= expected.items()


def test_neel_order_and_its_absence_are_named():
    system, rng = system_for(hubbard([4, 4], 8)), np.random.default_rng(0)
    is_even = system.graph.torus.points.sum(axis=1) % 2 == 0
    found = order_of(system, np.tile(np.append(is_even, ~is_even), (40, 1)))
    assert (found["name"], found["mean"]) == ("neel", pytest.approx(1))
    assert order_of(system, rng.random((4000, 32)) < 0.5)["name"] == "uniform"
    collinear = system.graph.torus.points[:, 0] % 2 == 0
    assert (
        order_of(system, np.tile(np.append(collinear, ~collinear), (40, 1)))["name"] == "spin_wave"
    )


@pytest.mark.slow
def test_the_default_for_a_small_t_j_cluster_finds_the_sector_of_its_ground_state(tmp_path):
    table = on_lattice("tj", "square", [3, 4], t=3.9, j=1.01, n_up=4, n_down=4)
    result = vmc.solve({"system": table, "run": {"steps": 200}, "output": tmp_path})
    assert result.energy.mean == pytest.approx(-41.7752936, rel=1e-3)
