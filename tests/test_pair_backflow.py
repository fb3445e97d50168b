"""Pair backflow: its oracles, its kernel, its starts from other runs, and its defaults."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built import dense, ring_of, system_for

import vmc
from benchmarks.references import on_lattice
from emulator import emulating
from launch import metrics_of, result_of, succeed, write_config
from tiers import cases, slow
from vmc.config.run_table import RunTable
from vmc.config.schema import Model
from vmc.job import entry
from vmc.kinds.models.pairs import growing
from vmc.kinds.models.pairs.backflow import PairBackflowKind
from vmc.models.verification import networks
from vmc.models.verification.comparison import size_of_kernels
from vmc.parallel import devices
from vmc.policy.base import Setting
from vmc.policy.choosing import model_choice
from vmc.spaces.base import probe_states
from vmc.spaces.fermions import permutation_signs, positions
from vmc.systems.space_group import lattice_group
from vmc.systems.symmetries import on_modes
from vmc.wavefunction.initialization import drawn
from vmc.wavefunction.psi import Wavefunction

SMALL = {"kind": "pair_backflow", "width": 6, "depth": 1, "features": 3, "units": 2}
PLAIN = SMALL | {"symmetry": "none", "spin_flip": 0, "start": "random"}


def with_lattice(table, **keys):
    return table | {"lattice": table["lattice"] | keys}


HUBBARD = on_lattice("hubbard", "square", [3, 4], u=4, n_up=4, n_down=4)
SYSTEMS = {
    "electrons": (HUBBARD, {"pairing": "antiparallel"}),
    "t-J with a basis": (
        on_lattice("tj", "honeycomb", [3, 3], j=0.4, n_up=7, n_down=7),
        {"pairing": "general"},
    ),
    "spinless": (on_lattice("tv", "triangular", [3, 3], v=1, n_fermions=4), {}),
    "twisted": (with_lattice(HUBBARD, twist=[0.5, 0.2]), {"pairing": "antiparallel"}),
    "polarised and open": (
        with_lattice(HUBBARD, periodic=[False, True]) | {"n_up": 5, "n_down": 3},
        {"pairing": "antiparallel"},
    ),
}


def state(name, folder, **model):
    """Return a system, and a state in which every parameter matters."""
    table, keys = SYSTEMS[name]
    tables = {"system": table, "model": PLAIN | keys | model, "output": folder}
    ((_, restorer),) = entry.checked_parts(tables)
    system, rng = restorer.plan.system, np.random.default_rng(0)
    psi = drawn(restorer.plan.psi, system.space, jax.random.key(0))
    params = jax.tree.map(lambda p: p + 0.2 * rng.normal(size=p.shape), psi.params)
    return system, psi.replace(params=params)


def amplitudes(psi, x):
    return np.exp(jax.jit(Wavefunction.log_model)(psi, jnp.asarray(x)))


def without_free_parameters(params):
    return params | {"product": jax.tree.map(np.zeros_like, params["product"])}


@pytest.mark.parametrize("name", cases([*SYSTEMS][:4], slow_ones=["spinless", "twisted"]))
def test_a_translation_changes_the_networks_state_only_by_the_reordering_sign(name, tmp_path):
    system, psi = state(name, tmp_path)
    psi, space = psi.replace(params=without_free_parameters(psi.params)), system.space
    shifts = on_modes(lattice_group(system.graph, with_point_group=False).group.permutations, space)
    x = np.asarray(probe_states(space, 3))
    images = amplitudes(psi, x[:, shifts].reshape(-1, space.size)).reshape(3, -1)
    ratios = images * permutation_signs(shifts, positions(x, space.n_fermions)) / images[:, :1]
    # Under this twist, four pairs have a momentum of 4 / 3 of a turn along the first axis.
    momentum = 4 / 3 * (name == "twisted") * system.graph.torus.points[:, 0]
    assert any(np.allclose(ratios, np.exp(sign * 2j * np.pi * momentum)) for sign in (1, -1))


def test_constant_features_give_a_pair_product_that_repeats_with_the_lattice(tmp_path):
    system, psi = state("electrons", tmp_path)
    params = without_free_parameters(psi.params) | {"readout": 0 * psi.params["readout"]}
    down, up = np.split(np.asarray(params["offsets"]), 2)
    x = np.asarray(probe_states(system.space, 5))
    steps = (system.graph.torus.points[:, None] - system.graph.torus.points) % [3, 4]
    lengths = np.linalg.norm(np.minimum(steps, [3, 4] - steps), axis=2)
    w = (params["bonds"] @ (down * up) / 3**0.5).reshape(3, 4)[steps[..., 0], steps[..., 1]]
    f = np.exp(-np.logaddexp(0, params["decay"]) * lengths) * w
    expected = [np.linalg.det(f[np.ix_(row[:12] > 0, row[12:] > 0)]) for row in x]
    np.testing.assert_allclose(amplitudes(psi.replace(params=params), x), expected, rtol=1e-9)


def test_under_a_twist_the_network_has_the_momentum_of_the_mean_fields_pairs(tmp_path):
    table = with_lattice(HUBBARD, twist=[0, 0.5])
    tables = {"system": table, "model": PLAIN | {"start": "s_wave", "pairing": "antiparallel"}}
    ((_, restorer),) = entry.checked_parts(tables | {"output": tmp_path})
    model = restorer.plan.psi.ansatz.model
    f = model.geometry.pairing.tying.matrix(model.product.start.pairs)
    by_bond = np.zeros(len(model.geometry.lengths), complex)
    by_bond[model.geometry.bonds] = f / model.geometry.phases[:, None]
    np.testing.assert_allclose(
        by_bond[model.geometry.bonds] * model.geometry.phases[:, None], f, atol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "sector"),
    [
        ("electrons", {"symmetry": "none", "spin_flip": -1}),
        slow("t-J with a basis", {}),
        slow("spinless", {"symmetry": "translation", "momentum": [1, 0]}),
        slow("twisted", {}),
        slow("polarised and open", {}),
    ],
)
def test_the_kernel_gives_the_local_energies_of_the_plain_model(name, sector, tmp_path):
    system, psi = state(name, tmp_path, **sector)
    x, local_values = probe_states(system.space, 2), jax.jit(system.hamiltonian.local_values)
    fused = psi.with_kernels("cuda").in_precision("mixed")
    with emulating():
        assert fused.kernels_for_flips == "cuda"
        found = local_values(fused, x)
    np.testing.assert_allclose(found, local_values(psi, x), rtol=2e-3)


@pytest.mark.slow
def test_the_check_of_a_card_covers_the_trunk(tmp_path):
    _, psi = state("electrons", tmp_path)
    with emulating():
        errors = networks.largest_errors(
            size_of_kernels(psi.with_kernels("cuda").in_precision("half"))
        )
    assert all(0 < errors[name] < most for name, most in networks.TOLERANCES.items())


def test_it_starts_as_a_stored_pair_product(tmp_path):
    table = ring_of(6, "hubbard", u=4, n_up=2, n_down=2)
    model = {"kind": "pair_product", "units": 3, "momentum": 0, "spin_flip": -1}
    tables = {"system": table, "sampler": {"kind": "exact"}}
    first = vmc.solve(tables | {"model": model, "run": {"steps": 5}, "output": tmp_path / "a"})
    run = {"steps": 2, "init_from": str(tmp_path / "a")}
    model = {"kind": "pair_backflow", "width": 4, "depth": 1}
    second = vmc.solve(tables | {"model": model, "run": run, "output": tmp_path / "b"})
    assert metrics_of(tmp_path / "b")["energy"][0] == pytest.approx(first.energy.mean, abs=1e-9)
    assert second.energy.mean < first.energy.mean


def placed(size, rng):
    system = system_for(on_lattice("hubbard", "square", size, u=4, n_up=2, n_down=2))
    keys = {"sublattice": [], "antiperiodic": False, "jastrow": True, "dtype": "real"}
    keys |= {"pairing": "antiparallel", "init_scale": 0.1, "start": "random"}
    model = Model().updated(**SMALL | keys).as_kind(PairBackflowKind).module(Setting(system))
    shapes = jax.eval_shape(model.init, jax.random.key(0), probe_states(system.space, 1))
    params = jax.tree.map(lambda p: rng.normal(0, 0.3, p.shape), shapes["params"])
    return growing.Placed(model, system.graph, params)


def test_pairs_that_are_carried_to_a_larger_lattice_fold_back_to_what_they_were():
    rng = np.random.default_rng(0)
    small, large = placed([4, 3], rng), placed([8, 6], rng)
    carried, _ = growing.starts_from(small, large)
    homes = np.eye(12)[small.lattice.torus.index(large.lattice.torus.points)]
    for pairs in (
        lambda model, params: params["product"]["pairs"].reshape(model.geometry.bonds.shape),
        lambda model, params: params["bonds"][model.geometry.bonds, 0],
    ):
        folded = pairs(large.model, carried) @ homes
        np.testing.assert_allclose(folded, homes @ pairs(small.model, small.params), atol=1e-12)


@pytest.mark.slow
def test_a_trained_ring_starts_a_longer_one_near_its_energy(tmp_path):
    model, run = SMALL | {"symmetry": "none", "spin_flip": 0, "start": "orbitals_1"}, {"steps": 150}
    table = ring_of(6, "hubbard", u=6, n_up=3, n_down=3)
    first = vmc.solve({"system": table, "model": model, "run": run, "output": tmp_path / "a"})
    run = {"steps": 1, "init_from": str(tmp_path / "a")}
    table = ring_of(18, "hubbard", u=6, n_up=9, n_down=9)
    vmc.solve({"system": table, "run": run, "output": tmp_path / "b"})
    # A new start has a positive energy.
    assert metrics_of(tmp_path / "b")["energy"][0] / 18 < 0.5 * first.energy.mean / 6


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        ring_of(6, "hubbard", u=8, n_up=2, n_down=2),
        ring_of(8, "tj", j=0.5, n_up=3, n_down=3),
        with_lattice(ring_of(9, "tv", v=2, n_fermions=4), twist=[0.2]),
    ],
)
def test_a_run_reaches_the_exact_energy(table, tmp_path):
    system, run = system_for(table), {"steps": 200}
    exact = np.linalg.eigvalsh(dense(system.hamiltonian, system.space))[0]
    model = {"kind": "pair_backflow", "symmetry": "translation", "width": 8, "depth": 1}
    tables = {"system": table, "model": model, "sampler": {"n_samples": 128}, "run": run}
    result = vmc.solve(tables | {"output": tmp_path})
    assert result.energy.mean == pytest.approx(exact, rel=1e-3)
    assert metrics_of(tmp_path)["n_images"][0] == 1


@pytest.mark.mpi
@pytest.mark.slow
def test_three_ranks_and_a_resume_give_the_steps_of_one(tmp_path):
    model = SMALL | {"start": "s_wave", "momentum": 0, "spin_flip": -1}
    optimizer = {"staged_share": 0, "learning_rate": 0.02, "diag_shift": 0.01}
    config = {"system": ring_of(8, "tj", j=0.5, n_up=3, n_down=3), "output": "parts"}
    config |= {"model": model, "optimizer": optimizer, "run": {"steps": 3}}
    config |= {"sampler": {"n_samples": 64}, "measure": {"n_samples": 64}}
    path = write_config(tmp_path / "c.toml", config)
    succeed("-m", "vmc.run", path, ranks=3)
    vmc.solve(path, overrides=["run.steps=6"])
    whole = vmc.solve(path, overrides=[f"output={tmp_path}/whole", "run.steps=6"])
    assert result_of(tmp_path / "parts")["energy"]["mean"] == pytest.approx(whole.energy.mean)


@pytest.mark.parametrize(
    ("size", "minutes", "is_a_card", "kind"),
    [
        ([8, 8], 60, True, "pair_backflow"),
        ([8, 8], 60, False, "pair_product"),
        ([4, 4], 60, True, "pair_product"),
    ],
)
def test_the_cost_model_chooses_the_model(size, minutes, is_a_card, kind):
    count = 7 * size[0] * size[1] // 16
    system = system_for(on_lattice("hubbard", "square", size, u=8, n_up=count, n_down=count))
    with devices.planning_for(devices.named_card("h100") if is_a_card else devices.Device()):
        setting = Setting(system, run=RunTable(max_minutes=minutes))
        assert model_choice(Model(), setting).kind == kind


@pytest.mark.parametrize(
    ("table", "keys", "key"),
    [
        (HUBBARD, {"total_spin": 0}, "model.total_spin"),
        (with_lattice(HUBBARD, twist=[0.5, 0]), {"dtype": "real"}, "model.dtype"),
        (ring_of(6, "heisenberg"), {}, "model.kind"),
    ],
)
def test_what_it_cannot_be_is_refused(table, keys, key, tmp_path):
    with pytest.raises(vmc.InputError, match=key):
        entry.check({"system": table, "model": SMALL | keys, "output": tmp_path})
