"""What is derived from terms is true, and moves, kernels and projections follow them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built import dense, ring_of, system_for
from scipy.sparse.csgraph import connected_components

import vmc
from benchmarks.kronecker import Kronecker
from emulator import emulating
from launch import metrics_of, result_of, succeed, write_config
from oracles import ring
from tiers import slow
from vmc.job import entry
from vmc.kernels.updates import Moves, Walkers
from vmc.kinds.sectors import sector_choices

SPIN, SPIN_ONE = {"kind": "spin"}, {"kind": "spin", "s": 1}
PLAQUETTES = [[(i + k) % 6 for k in range(4)] for i in range(6)]
EXCHANGE, FOUR_SPINS = {"op": "S(i).S(j)", "on": 1}, {"op": "S(i).S(j) S(k).S(l)", "on": PLAQUETTES}
TWISTED = {"lattice": {"kind": "chain", "size": 5, "twist": 0.3}}
SYSTEMS = {
    "spin one": ring_of(4, "heisenberg", s=1),
    "odd spin three halves": ring_of(3, "heisenberg", s=1.5),
    "single-ion": ring_of(
        4,
        "terms",
        site=SPIN_ONE,
        terms=[EXCHANGE, {"c": -0.4, "op": "Sp(i) Sp(i)", "on": "sites", "hc": True}],
    ),
    "bosons": ring_of(4, "bose_hubbard", u=2, n_particles=5, n_max=3),
    "four spins": ring_of(6, "terms", site=SPIN, terms=[EXCHANGE, FOUR_SPINS | {"c": -0.5}]),
    "four flips": ring_of(
        6,
        "terms",
        site=SPIN,
        terms=[
            {"c": -1, "op": "X(i) X(j) X(k) X(l)", "on": PLAQUETTES},
            {"op": "Z(i)", "on": "sites"},
        ],
    ),
    "rydberg": ring_of(6, "rydberg", detuning=1, radius=1.3),
    "t-J": ring_of(5, "tj", j=0.5, n_up=2, n_down=2),
    "hubbard": ring_of(4, "hubbard", u=3, n_up=2, n_down=2),
    "twisted fermions": ring_of(5, "tv", v=1, n_fermions=2) | TWISTED,
    "twisted bosons": ring_of(5, "bose_hubbard", u=2, n_particles=3, n_max=2) | TWISTED,
    "tilted": {
        "kind": "heisenberg",
        "lattice": {"kind": "square", "supercell": [[2, 2], [-2, 2]]},
        "j": [1, 0.6],
    },
    "kitaev": ring_of(
        5,
        "terms",
        site={"kind": "fermion"},
        terms=[{"op": op, "on": 1, "hc": True} for op in ("cdag(i) c(j)", "c(i) c(j)")],
    ),
}
POSITIVE = {"spin one", "single-ion", "bosons", "four spins", "four flips", "rydberg"}


def planned(name, tmp_path, **tables):
    tables = {"run": {"steps": 1}, "output": tmp_path / "out"} | tables
    return entry.prepare({"system": SYSTEMS[name]} | tables)


def amplitudes(plan):
    states = plan.system.space.all_states()
    return np.asarray(
        jax.jit(lambda psi: jnp.exp(psi.log_model(states)) * psi.sign(states))(plan.psi)
    )


@pytest.mark.parametrize("name", SYSTEMS)
def test_positivity_holds_and_the_moves_connect_the_space(name):
    system = system_for(SYSTEMS[name])
    space, matrix = system.space, dense(system.hamiltonian, system.space)
    states, rule = space.all_states(), vmc.TermsRule(space, system.hamiltonian)
    signs = 1 if system.sign_rule is None else space.levels.factors(system.sign_rule, states)
    turned = np.outer(np.conj(signs), signs) * (matrix - np.diag(np.diag(matrix)))
    assert system.is_positive == (name in POSITIVE)
    assert not system.is_positive or np.allclose(turned, -np.abs(turned))

    n_moves, places = len(rule.changes.sites), {row.tobytes(): k for k, row in enumerate(states)}
    x = space.levels.unary(jnp.asarray(states.repeat(n_moves, axis=0)))
    picks = np.tile((np.arange(n_moves) + 0.5) / n_moves, len(states))
    proposal, is_allowed, _ = jax.jit(rule.propose)(None, x, picks[:, None])
    proposed = np.zeros(matrix.shape)
    for k, row in enumerate(np.asarray(space.levels.from_unary(proposal.x))):
        proposed[k // n_moves, places[row.tobytes()]] += np.asarray(is_allowed)[k]
    np.testing.assert_array_equal(proposed, proposed.T)
    assert connected_components(proposed)[0] == 1
    assert proposed[np.abs(turned) > 1e-12].all()


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("spin one", {"kind": "rbm", "dtype": "complex", "init_scale": 0.2}),
        slow("single-ion", {"alpha": 2, "symmetry": "full", "init_scale": 0.2}),
        ("four spins", {"kind": "jastrow", "init_scale": 0.2}),
        slow("bosons", {"kind": "jastrow", "init_scale": 0.1}),
        slow("four flips", {"kind": "rbm", "init_scale": 0.2}),
        slow("single-ion", {"kind": "cnn", "width": 4, "depth": 1}),
        slow("twisted bosons", {"momentum": 1, "init_scale": 0.2}),
    ],
)
def test_all_back_ends_give_the_same_walkers_and_the_exact_local_energies(name, model, tmp_path):
    plan = planned(name, tmp_path, model=model)
    system, rule, psi = plan.system, plan.algorithm.chains.sampler.rule, amplitudes(plan)
    states = system.space.all_states()
    expected = dense(system.hamiltonian, system.space) @ psi / psi
    is_there = np.abs(psi) > 1e-9 * np.abs(psi).max()
    x = system.space.levels.unary(jnp.asarray(states[is_there][:9]))
    noise = np.random.default_rng(0).random((len(x), 40, 2))

    def walk(updates):
        chains = Walkers(x, rule.start(x), jnp.zeros(len(x), int))
        return updates.sweep(updates.start(x), chains, Moves(rule, jnp.full(len(x), 1.5)), noise)[1]

    def both(psi):
        return psi.with_updates(walk, rule.n_flips), system.hamiltonian.local_values(
            psi, states[is_there]
        )

    walks, served = [], ["numba"] if model.get("kind") == "cnn" else ["jax", "numba", "cuda"]
    with emulating():
        for kernels in ["general", *served]:
            each = plan.psi.with_kernels(kernels)
            assert each.kernels_for_flips == kernels
            chains, energies = jax.jit(both)(each)
            np.testing.assert_allclose(energies, expected[is_there], rtol=1e-9, atol=1e-9)
            walks.append(np.column_stack([chains.x, chains.accepted]))
    assert 0 < walks[0][:, -1].mean() < 40
    assert all(np.array_equal(each, walks[0]) for each in walks)


@pytest.mark.parametrize(
    "name",
    [
        "twisted bosons",
        *map(slow, ("twisted fermions", "hubbard", "t-J", "odd spin three halves", "tilted")),
    ],
)
def test_projected_states_of_different_sectors_do_not_mix(name, tmp_path):
    first = planned(name, tmp_path, model={"symmetry": "none"})
    choices = sector_choices(first.config.model.updated(symmetry="full"), first.system, {})
    states, matrix = [], dense(first.system.hamiltonian, first.system.space)
    for sector in choices.require_some()[:4]:
        labels = {key: value for key, value in sector.labels.items() if value is not None}
        psi = amplitudes(planned(name, tmp_path, model=labels | {"init_scale": 0.3}))
        states.append(psi / np.linalg.norm(psi))
    assert len(states) > 1
    for a, b in itertools.combinations(states, 2):
        assert (
            np.abs([a.conj() @ b, a.conj() @ matrix @ b, a.conj() @ matrix @ matrix @ b]).max()
            < 1e-9
        )


def test_terms_that_break_a_symmetry_of_the_lattice_lose_it(tmp_path):
    def order(*terms):
        system = ring_of(8, "terms", site=SPIN, total_sz=0, terms=[EXCHANGE, *terms])
        model = {"symmetry": "full", "spin_flip": 0}
        plan = entry.prepare(
            {"system": system, "model": model, "run": {"steps": 1}, "output": tmp_path}
        )
        return len(plan.setting.sector.group)

    assert order(EXCHANGE | {"c": 1e-6, "on": ring(8)[::2]}) == 8
    assert order({"c": 1e-6, "op": "Z(i)", "on": [[3]]}) == 2


@pytest.mark.parametrize("name", ["hubbard", slow("t-J"), slow("twisted bosons"), slow("spin one")])
def test_correlations_equal_those_of_the_dense_state(name, tmp_path):
    table = SYSTEMS[name]
    site = {
        "hubbard": {"kind": "electron"},
        "t-J": {"kind": "electron", "double_occupancy": False},
        "twisted bosons": {"kind": "boson", "n_max": 2},
        "spin one": SPIN_ONE,
    }[name]
    n_sites, pair = np.ravel(table["lattice"]["size"])[0], "bdag(i) b(j)"
    hops = (
        [f"cdag_{s}(i) c_{s}(j)" for s in ("up", "down")] if site["kind"] == "electron" else [pair]
    )
    matrices = {} if site["kind"] == "boson" else {"correlations": (4, ["S(i).S(j)"])}
    if site["kind"] != "spin":
        matrices |= {"density_correlations": (1, ["n(i) n(j)"]), "one_body": (1, hops)}
    own = "Sz(i) Sz(j)" if site["kind"] == "spin" else "n(i) n(j)"
    names = [
        *matrices,
        *["pairing"] * (site["kind"] == "electron"),
        *["structure_factor"] * ("correlations" in matrices),
    ]
    measure = {
        "observables": names,
        "operators": {"own": [{"c": 2, "op": own, "on": [[0, 2], [1, 1]]}]},
    }
    model = {"init_scale": 0.3, "symmetry": "none"}
    config = {"system": table, "model": model, "sampler": {"kind": "exact"}, "measure": measure}
    found = vmc.solve(config | {"run": {"steps": 1}, "output": tmp_path}).as_dict()["observables"]
    psi, oracle = vmc.load(tmp_path).to_array(), Kronecker(site, n_sites)
    sector = {k: v for k, v in table.items() if k in ("n_up", "n_down", "n_particles")} or {
        "total_sz": 0
    }

    def mean(*products):
        return psi.conj() @ oracle.in_sector(oracle.matrix(products), **sector) @ psi

    assert found["own"]["mean"] == pytest.approx(mean((2, own, [0, 2]), (2, own, [1, 1])).real)
    for key, (c, ops) in matrices.items():
        expected = np.array(
            [
                [mean(*((c, op, [i, j]) for op in ops)) for j in range(n_sites)]
                for i in range(n_sites)
            ]
        )
        imaginary = found[key].get("imaginary", {"mean": 0})["mean"]
        np.testing.assert_allclose(
            found[key]["mean"] + 1j * np.array(imaginary), expected, atol=1e-9
        )
        if key == "correlations":
            waves = np.exp(1j * np.outer(found["structure_factor"]["q"], range(n_sites)))
            factors = np.einsum("qi,ij,qj->q", waves, expected, waves.conj()).real / n_sites
            np.testing.assert_allclose(found["structure_factor"]["mean"], factors, atol=1e-9)
    if "pairing" in names:
        spins, bonds = [(1, "up", "down"), (-1, "down", "up")], found["pairing"]["bonds"]
        ops = [
            (a * b / 2, f"cdag_{t}(j) cdag_{s}(i) c_{u}(k) c_{v}(l)")
            for a, s, t in spins
            for b, u, v in spins
        ]
        expected = np.array(
            [[mean(*((c, op, one + other) for c, op in ops)) for other in bonds] for one in bonds]
        )
        np.testing.assert_allclose(found["pairing"]["mean"], expected.real, atol=1e-9)
        assert found["pairing_s"]["mean"] == pytest.approx(expected.sum().real / n_sites)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize("name", ["bosons", "t-J", "four spins", "twisted fermions", "rydberg"])
@pytest.mark.slow
def test_a_run_is_the_same_on_three_ranks_and_across_a_resume(name, tmp_path):
    rate = {"learning_rate": 0.02, "diag_shift": 0.01}
    tables = {
        "sampler": {"n_samples": 200, "n_chains": 20},
        "optimizer": rate,
        "measure": {"n_samples": 400},
    }
    config = write_config(
        tmp_path / "c.toml", {"system": SYSTEMS[name], "model": {"symmetry": "none"}} | tables
    )
    # Searches take as many steps as the run, so both start with the same.
    for output, steps, ranks in (("a", 4, 1), ("a", 8, 1), ("b", 4, 3), ("b", 8, 1)):
        succeed(
            "-m",
            "vmc.run",
            config,
            f"--set=output={output}",
            f"--set=run.steps={steps}",
            ranks=ranks,
            cwd=tmp_path,
        )
    np.testing.assert_allclose(*(metrics_of(tmp_path / each)["energy"] for each in "ab"), rtol=1e-7)
    assert result_of(tmp_path / "b")["steps"] == 8


FACTORIES = """
import netket as nk, numpy as np, vmc

def netkets(sign=1):
    hilbert, spin = nk.hilbert.Spin(0.5, 8), nk.operator.spin
    ring = nk.operator.Heisenberg(hilbert, nk.graph.Chain(8), sign_rule=False)
    return ring - 0.5 * sum(spin.sigmaz(hilbert, i) for i in range(8))

def ours():
    s = vmc.Sites("spin", 8)
    return sum(4 * s.SS(i, (i + 1) % 8) - 0.5 * s.Z(i) for i in range(8))

def model(hilbert):
    assert not hilbert.constrained
    return nk.models.RBM()
"""


def test_one_hamiltonian_gets_one_plan_however_it_is_typed(tmp_path):
    (tmp_path / "f.py").write_text(FACTORIES)
    terms = [EXCHANGE | {"c": 4}, {"c": -0.5, "op": "Z(i)", "on": "sites"}]
    forms = [ring_of(8, "heisenberg", h=0.5), ring_of(8, "terms", site=SPIN, terms=terms)]
    forms += [
        {"kind": "python", "factory": f"{tmp_path}/f.py:{name}"} for name in ("netkets", "ours")
    ]
    texts = [
        entry.check({"system": form | {"total_sz": 1}, "output": tmp_path / "o"}) for form in forms
    ]
    assert len({text[text.index("[model]") :] for text in texts}) == 1
    assert all(
        'symmetry = "full"' in text and "Sign rule: on 4 sites; exact" in text for text in texts
    )
    assert "will try 5 values of total_sz" in entry.check(
        {"system": forms[2], "output": tmp_path / "o"}
    )


def test_a_users_model_gets_no_sign_rule_that_it_did_not_ask_for(tmp_path):
    (tmp_path / "f.py").write_text(FACTORIES)
    system = {"kind": "python", "factory": f"{tmp_path}/f.py:netkets", "total_sz": 0}
    for keys, has_one in (({}, False), ({"sign_rule": True}, True)):
        model = {"factory": f"{tmp_path}/f.py:model"} | keys
        plan = entry.prepare({"system": system, "model": model, "output": tmp_path / "o"})
        assert (plan.psi.ansatz.sign_rule is not None) == has_one
