"""The pair product against a dense Fock space, and its fast updates against the plain model."""

import contextlib
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assembler import assemble
from emulator import emulating
from tiers import slow
from vmc.kernels.flips import Changes
from vmc.kernels.updates import Moves, Walkers
from vmc.models.pairs.model import PairCorrelations, PairProduct, PairStart
from vmc.models.pairs.pairing import Pairing, Sublattice
from vmc.models.pfaffians import log_pfaffian
from vmc.models.projection import Projected, Projector
from vmc.models.verification.comparison import size_of_kernels
from vmc.operators.sites import Sites
from vmc.samplers.rules import Conditions, ExchangeRule, HopRule
from vmc.samplers.swaps import SwapRule
from vmc.spaces.base import probe_states
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.groups import Group
from vmc.spaces.spins import SpinSpace
from vmc.wavefunction.psi import Ansatz, Wavefunction

CASES = {
    "spins": (SpinSpace(10, 0), "antiparallel", None, float),
    "magnetised spins": (SpinSpace(7, -1.5), "antiparallel", None, complex),
    "spins of total spin 1": (SpinSpace(6, 0), "antiparallel", 1, float),
    "electrons": (FermionSpace(6, (3, 3)), "antiparallel", None, float),
    "polarised electrons": (FermionSpace(5, (2, 3)), "antiparallel", 1.5, float),
    "spinless fermions": (FermionSpace(9, (5,)), "general", None, complex),
    "general electrons": (FermionSpace(4, (2, 2)), "general", None, float),
}


def state(space, form, total_spin, dtype, kernels="jax", is_projected=True, has_factor=True):
    n_sites = getattr(space, "n_orbitals", space.size)
    pairing = Pairing(space, form, Sublattice.none(n_sites), total_spin)
    count, rng = pairing.tying.n_parameters, np.random.default_rng(1)
    shape = PairCorrelations(pairing, has_factor, 3 * has_factor)
    model = PairProduct(shape, PairStart(np.zeros(count), np.ones(count)), np.dtype(dtype), 0.2)
    if is_projected:
        # The kernels do not need the images to form a group.
        orders = np.array([rng.permutation(n_sites) for _ in range(5)])
        orders = np.hstack([orders + first for first in range(0, space.size, n_sites)])
        signs = np.ones(5, np.int8)
        if len(counts := pairing.fermions.counts) == 2 and counts[0] == counts[1]:
            orders[::2] = np.roll(orders[::2], space.size - n_sites, axis=1)
            signs[::2] = -1 if pairing.is_of_spins else 1
        weights = np.exp(1j * rng.normal(size=5)) if dtype is complex else rng.normal(size=5)
        n_fermions = getattr(space, "n_fermions", 0)
        projector = Projector(
            Group(orders, signs), weights, None, space.levels, n_fermions, dtype is float
        )
        model = Projected(model, projector)
    variables = jax.jit(model.init)(jax.random.key(0), probe_states(space, 1))
    params = jax.tree.map(lambda p: p + 0.1 * rng.normal(size=p.shape), variables.pop("params"))
    mode = "real" if dtype is float else "holomorphic"
    return Wavefunction(Ansatz(model, mode, 64, kernels, levels=space.levels), params, variables)


def amplitudes(psi, x):
    return np.exp(jax.jit(Wavefunction.log_amplitudes)(psi, jnp.asarray(x)))


def ring_rule(space):
    n_sites = getattr(space, "n_orbitals", space.size)
    bonds = [(i, (i + d) % n_sites) for i in range(n_sites) for d in (1, 2)]
    return (ExchangeRule if isinstance(space, SpinSpace) else HopRule)(space, bonds)


def expanded(matrix):
    if not len(matrix):
        return 1
    rests = (np.delete(np.arange(1, len(matrix)), k) for k in range(len(matrix) - 1))
    return sum(
        (-1) ** k * matrix[0, k + 1] * expanded(matrix[np.ix_(r, r)]) for k, r in enumerate(rests)
    )


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_a_pfaffian_is_its_expansion(seed, has_zeros):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(size=(6, 6)) * (rng.random((6, 6)) > 0.4 * has_zeros), 1)
    found = np.exp(jax.jit(log_pfaffian)(upper - upper.T))
    assert found == pytest.approx(expanded(upper - upper.T), abs=1e-12)


def test_the_state_is_a_power_of_the_pair_operator():
    space = FermionSpace(3, (2, 2))
    psi = state(space, "antiparallel", None, float, is_projected=False, has_factor=False)
    raising, string = np.array([[0, 0], [1, 0]]), np.diag([1, -1])

    def creator(mode):
        total = np.ones((1, 1))
        for other in range(6):
            total = np.kron(
                total, string if other < mode else raising if other == mode else np.eye(2)
            )
        return total

    f = np.reshape(psi.params["pairs"], (3, 3))
    pair = sum(f[i, j] * creator(i) @ creator(3 + j) for i in range(3) for j in range(3))
    x = space.all_states()
    expected = (pair @ pair)[x @ 2 ** np.arange(6)[::-1], 0]
    ratios = amplitudes(psi, x) / expected
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("space", "form", "total_spin", "expected"),
    [
        (SpinSpace(6, 0), "singlet", None, 0),
        slow(SpinSpace(8, 0), "antiparallel", 0, 0),
        (SpinSpace(6, 0), "antiparallel", 2, 2),
        slow(SpinSpace(7, 0.5), "antiparallel", 1.5, 1.5),
        slow(FermionSpace(4, (2, 2)), "antiparallel", 1, 1),
        (FermionSpace(5, (3, 1)), "antiparallel", 1, 1),
    ],
)
def test_a_projected_state_has_its_total_spin(space, form, total_spin, expected):
    has_charges = isinstance(space, FermionSpace)
    psi = state(space, form, total_spin, float, is_projected=False, has_factor=has_charges)
    sites = Sites.of(space)
    parts = ([sites.operator(f"S{axis}", i) for i in range(sites.n_sites)] for axis in "xyz")
    square = sum(a @ b for part in parts for a, b in itertools.product(part, part))
    x = probe_states(space, 12)
    # On a node, a local value is a ratio of rounding errors.
    sizes = np.abs(amplitudes(psi, x))
    values = jax.jit(square.local_values)(psi.confined(space), x)[sizes > 1e-6 * sizes.max()]
    np.testing.assert_allclose(values, expected * (expected + 1), atol=1e-8)


QUICK = {
    ("spins", "numba"),
    ("electrons", "cuda"),
    ("spinless fermions", "numba"),
    ("spins", "jax"),
}


@pytest.mark.parametrize(
    ("case", "kernels"),
    [
        each if each in QUICK else slow(*each)
        for each in itertools.product(CASES, ("jax", "numba", "cuda"))
    ],
)
def test_updates_equal_fresh_evaluation_after_many_moves(case, kernels):
    space, rng = CASES[case][0], np.random.default_rng(0)
    psi, rule = state(*CASES[case], kernels), ring_rule(space)
    first = space.levels.unary(probe_states(space, 2))
    flips = jnp.asarray([[*itertools.combinations(range(space.size), 2)]], jnp.int32)
    noise = jnp.asarray(rng.random((2, 2, 20_000 if kernels == "numba" else 1000, 2)))

    def exercise(updates):
        carry = updates.start(first), Walkers(first, rule.start(first), jnp.zeros(2, int))
        for each in noise:
            carry = updates.sweep(*carry, Moves(rule, jnp.full(2, 0.5)), each)
        # These read the tableaus that the sweeps have left, whichever kernels made them.
        reader = psi.with_kernels("jax")._fast_updates(2)
        wanted = jnp.ones((2, flips.shape[1]), bool)
        cache, chains = carry
        return chains, [each.ratios(cache, chains.x, flips, wanted) for each in (updates, reader)]

    with emulating() if kernels == "cuda" else contextlib.nullcontext():
        chains, found = jax.jit(lambda psi: psi.with_updates(exercise, 2))(psi)
    assert chains.accepted.min() > noise.shape[2] / 2
    x = space.levels.from_unary(chains.x)
    others = Changes.of_flips(np.asarray(flips[0])).applied(x, space.levels)
    expected = amplitudes(psi, others.reshape(-1, space.size)).reshape(2, -1)
    for ratios in found:
        np.testing.assert_allclose(
            ratios, expected / amplitudes(psi, x)[:, None], rtol=1e-5, atol=1e-6
        )


@pytest.mark.parametrize(
    ("case", "kernels"),
    [
        ("electrons", "numba"),
        ("general electrons", "cuda"),
        slow("electrons", "cuda"),
        slow("general electrons", "numba"),
        slow("polarised electrons", "numba"),
        slow("spinless fermions", "numba"),
    ],
)
def test_kernels_draw_the_swaps_of_the_plain_model(case, kernels):
    space, rng = CASES[case][0], np.random.default_rng(0)
    ring = [(i, (i + 1) % space.n_orbitals) for i in range(space.n_orbitals)]
    rule, powers = SwapRule(space, ring), jnp.full(3, 1.0)
    tuning = jnp.asarray(rng.dirichlet(4 * np.ones(len(rule.initial_tuning)), 3))
    moves = Moves(rule.under(Conditions(None, powers, tuning)), powers)
    first, noise = space.levels.unary(probe_states(space, 3)), rng.random((3, 300, 3))

    def swept(updates):
        chains = Walkers(first, rule.start(first), jnp.zeros(3, int))
        return updates.sweep(updates.start(first), chains, moves, jnp.asarray(noise))[1]

    run = jax.jit(lambda psi: psi.with_updates(swept, rule.n_flips))
    with emulating() if kernels == "cuda" else contextlib.nullcontext():
        found = run(state(*CASES[case], kernels))
    assert found.memo.taken.sum(axis=0).min() > 10
    jax.tree.map(np.testing.assert_array_equal, found, run(state(*CASES[case], "general")))


@pytest.mark.parametrize("case", CASES)
def test_the_cuda_sources_assemble(case, tmp_path):
    with emulating():
        size = size_of_kernels(state(*CASES[case], "cuda"))
    for program in size.programs:
        assemble(program, tmp_path)


@pytest.mark.parametrize(
    "case", ["electrons", "general electrons", slow("spins"), slow("spinless fermions")]
)
def test_long_changes_and_derivatives_are_those_of_the_plain_model(case):
    space, rng = CASES[case][0], np.random.default_rng(0)
    psi, x = state(*CASES[case], "numba"), probe_states(space, 3)
    lists = [each for k in (2, 4) for each in itertools.combinations(range(space.size), k)]
    changes = Changes.of([[(i, 0) for i in rng.permutation(each)] for each in lists])
    others = changes.applied(x, space.levels)
    expected = amplitudes(psi, others.reshape(-1, space.size)).reshape(3, -1)
    found = jax.jit(lambda psi: psi.change_ratios(x, changes, jnp.ones(expected.shape, bool)))(psi)
    np.testing.assert_allclose(found, expected / amplitudes(psi, x)[:, None], rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(
        np.exp(jax.jit(Wavefunction.quick_log_amplitudes)(psi, x)), amplitudes(psi, x)
    )

    slopes = jax.jit(lambda psi: psi._fast_updates(2).derivatives(space.levels.unary(x)))(psi)
    for name, slope in slopes.items():
        step = 1e-6 * rng.normal(size=slope.shape[1:])
        inner = psi.params["model"]
        ends = [
            psi.replace(params={"model": inner | {name: inner[name] + s}}) for s in (step, -step)
        ]
        difference = np.log(amplitudes(ends[0], x) / amplitudes(ends[1], x)) / 2
        np.testing.assert_allclose(
            (slope * step).reshape(3, -1).sum(1), difference, rtol=1e-5, atol=1e-12
        )


@pytest.mark.parametrize(
    ("case", "kernels"),
    [("spins", "numba"), slow("magnetised spins", "cuda"), slow("general electrons", "numba")],
)
def test_one_pass_gives_the_ratios_and_derivatives_of_the_plain_model(case, kernels):
    space = CASES[case][0]
    psi, x = state(*CASES[case], kernels), probe_states(space, 3)
    changes = Changes.of_flips(np.array([*itertools.combinations(range(space.size), 2)]))
    wanted = jnp.asarray(np.random.default_rng(0).random((3, len(changes.sites))) < 0.7)
    with emulating() if kernels == "cuda" else contextlib.nullcontext():
        assert psi.has_joint_derivatives(changes)
        ratios, found = jax.jit(lambda p: p.change_ratios_and_derivatives(x, changes, wanted))(psi)
    others = changes.applied(x, space.levels).reshape(-1, space.size)
    expected = wanted * amplitudes(psi, others).reshape(3, -1) / amplitudes(psi, x)[:, None]
    np.testing.assert_allclose(ratios, expected, rtol=1e-8, atol=1e-10)
    is_complex = CASES[case][3] is complex
    slopes = jax.jit(
        jax.jacfwd(lambda p: psi.replace(params=p).log_model(x), holomorphic=is_complex)
    )
    for name, slope in slopes(psi.params)["model"].items():
        np.testing.assert_allclose(found[name], slope, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("form", "kernels"),
    [
        ("antiparallel", "numba"),
        ("general", "numba"),
        slow("antiparallel", "cuda"),
        slow("general", "cuda"),
    ],
)
def test_terms_that_vanish_or_differ_beyond_a_float_spoil_no_sum(form, kernels):
    space = FermionSpace(6, (2, 2) if form == "general" else (3, 3))
    pairing = Pairing(space, form, Sublattice.none(6))
    count, x = pairing.tying.n_parameters, probe_states(space, 6)
    shape = PairCorrelations(pairing, False, 0)
    model = PairProduct(shape, PairStart(np.zeros(count), np.ones(count)), np.dtype(float))
    orders = np.array([np.random.default_rng(k).permutation(6) for k in range(19)])
    group = Group(np.hstack([orders, orders + 6]), np.ones(19, np.int8))
    model = Projected(model, Projector(group, np.ones(19), None, space.levels, space.n_fermions))
    variables = jax.jit(model.init)(jax.random.key(0), x[:1])
    ansatz = Ansatz(model, "real", 64, kernels, levels=space.levels)
    psi = Wavefunction(ansatz, variables.pop("params"), variables)

    @jax.jit
    def by_a_kernel(psi):
        updates, spins = psi._fast_updates(2), space.levels.unary(x)
        return updates.log_amplitudes(spins), updates.derivatives(spins)["pairs"]

    @settings(max_examples=20)
    @given(st.integers(0, 10**6), st.sampled_from([0.0, 0.4]), st.sampled_from([0.0, 25.0]))
    def check(seed, share_of_zeros, spread):
        rng = np.random.default_rng(seed)
        pairs = rng.normal(size=count) * np.exp(spread * rng.normal(size=count).clip(-2, 2))
        pairs *= rng.random(count) >= share_of_zeros
        moved = psi.replace(params={"model": {"pairs": jnp.asarray(pairs)}})
        logs, slopes = by_a_kernel(moved)
        expected = np.asarray(jax.jit(Wavefunction.log_amplitudes)(moved, x))
        np.testing.assert_allclose(np.exp(logs - expected), 1, rtol=1e-7)
        # psi is homogeneous in the pairs.
        np.testing.assert_allclose(slopes @ pairs, space.n_fermions / 2, rtol=1e-7)

    with emulating() if kernels == "cuda" else contextlib.nullcontext():
        check()
