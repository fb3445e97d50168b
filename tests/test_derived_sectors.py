"""Where terms conserve more, or less, than it seems, a run still has the ground state in reach."""

import numpy as np
import pytest
from built import dense, ring_of, system_for
from flax import serialization

import vmc
from benchmarks.kronecker import Kronecker
from vmc.config.schema import Model
from vmc.job import entry, sequence
from vmc.kinds.observables import _mean_energy
from vmc.kinds.sectors import sector_choices
from vmc.parallel.world import world
from vmc.spaces.foreign import netket_hilbert
from vmc.systems import sectors

FACTORIES = """
import netket as nk, vmc

def tj():
    s = vmc.Sites("electron", 4, double_occupancy=False)
    hops = sum(s.operator(f"cdag_{a}", i) @ s.operator(f"c_{a}", (i + 1) % 4)
               for i in range(4) for a in ("up", "down"))
    return -(hops + hops.H) - 3 * sum(s.n(i) @ s.n((i + 1) % 4) for i in range(4))

def hubbard(shift):
    s = vmc.Sites("electron", 4)
    hops = sum(s.operator(f"cdag_{a}", i) @ s.operator(f"c_{a}", j)
               for i in range(4) for j in range(i) for a in ("up", "down"))
    return hops + hops.H + 40 * sum((s.n_up(i) - shift) @ (s.n_down(i) - shift) for i in range(4))

def cavity():
    hilbert = nk.hilbert.Spin(0.5, 1) * nk.hilbert.Fock(3, 1)
    coupling = nk.operator.spin.sigmap(hilbert, 0) @ nk.operator.boson.destroy(hilbert, 1)
    return coupling + coupling.H.collect() + nk.operator.boson.number(hilbert, 1)

def qubits():
    hilbert = nk.hilbert.Qubit(3)
    return sum(nk.operator.spin.sigmax(hilbert, i) for i in range(3))
"""


def from_python(tmp_path, name, **keys):
    (tmp_path / "f.py").write_text(FACTORIES)
    return {"kind": "python", "factory": f"{tmp_path}/f.py:{name}"} | keys


def planned(system, tmp_path, **tables):
    return entry.prepare({"system": system, "run": {"steps": 1}, "output": tmp_path / "o"} | tables)


def twisted_ring(size, twist, kind, **keys):
    return {"kind": kind, "lattice": {"kind": "chain", "size": size, "twist": twist}} | keys


@pytest.mark.parametrize("twist", [0.2, -0.2, 0.5])
def test_a_twist_parts_each_momentum_from_its_opposite(twist):
    system = system_for(twisted_ring(7, twist, "heisenberg", total_sz=0.5))
    found = sector_choices(Model().updated(symmetry="translation"), system, {}).require_some()
    states, matrix = system.space.all_states(), dense(system.hamiltonian, system.space)
    gauge = system.space.levels.factors(system.gauge, states)
    ground = np.linalg.eigh(matrix)[1][:, 0] / np.asarray(gauge)
    places = {row.tobytes(): k for k, row in enumerate(states)}
    images = [[places[row.tobytes()] for row in rows] for rows in found[0].group.images(states)]
    weights = [np.linalg.norm(ground[images] @ each.characters.conj()) / 7 for each in found]
    assert np.sum(np.square(weights)) == pytest.approx(1)


def test_a_cell_that_is_larger_than_it_need_be_has_a_group(tmp_path):
    angles = np.pi / 3 * np.arange(6)
    cell = {
        "kind": "cell",
        "vectors": [[3, 0], [1.5, 1.5 * 3**0.5]],
        "sites": np.column_stack([np.cos(angles), np.sin(angles)]).tolist(),
        "size": [2, 2],
    }
    plan = planned({"kind": "heisenberg", "lattice": cell}, tmp_path, model={"symmetry": "full"})
    # Twelve cells of the honeycomb, its twelve point operations, and the spin flip.
    assert len(plan.setting.sector.group) == 12 * 12 * 2
    assert sectors.broken_element(plan.setting.sector.group, plan.system) is None


def exactly_measured(system, tmp_path, **measure):
    model = {"init_scale": 0.3, "symmetry": "none"}
    config = {"system": system, "model": model, "sampler": {"kind": "exact"}, "measure": measure}
    result = vmc.solve(config | {"run": {"steps": 1}, "output": tmp_path})
    return result.as_dict()["observables"], vmc.load(tmp_path).to_array()


@pytest.mark.slow
def test_singlets_across_an_antiperiodic_boundary_take_its_sign(tmp_path):
    system = twisted_ring(4, 0.5, "hubbard", u=2, n_up=2, n_down=2)
    found, psi = exactly_measured(system, tmp_path, observables=["pairing"])
    oracle, spins = Kronecker({"kind": "electron"}, 4), [(1, "up", "down"), (-1, "down", "up")]
    pair = oracle.matrix(
        (sign * (-1 if i == 3 else 1) / 2**0.5, f"c_{s}(i) c_{t}(j)", [i, (i + 1) % 4])
        for i in range(4)
        for sign, s, t in spins
    )
    expected = psi.conj() @ oracle.in_sector(pair.conj().T @ pair, n_up=2, n_down=2) @ psi
    assert found["pairing_s"]["mean"] == pytest.approx(expected.real / 4)


def test_pairing_under_another_twist_is_refused(tmp_path):
    system = twisted_ring(4, 0.2, "hubbard", u=2, n_up=2, n_down=2)
    with pytest.raises(vmc.InputError, match=r"twist of 0 or 0\.5"):
        planned(system, tmp_path, measure={"observables": ["pairing"]})


def test_electrons_of_an_open_spin_are_measured_as_electrons(tmp_path):
    terms = [{"op": f"cdag_{s}(i) c_up(j)", "on": 1, "hc": True} for s in ("up", "down")]
    system = ring_of(3, "terms", site={"kind": "electron"}, terms=terms, n_fermions=2)
    total = {"total": [{"op": "n(i)", "on": "sites"}]}
    found, _ = exactly_measured(system, tmp_path, observables=["density"], operators=total)
    assert len(found["density"]["mean"]) == 3
    assert found["total"]["mean"] == pytest.approx(2)


def test_terms_from_python_keep_their_ban_on_double_occupancy(tmp_path):
    system = planned(from_python(tmp_path, "tj", n_up=2, n_down=1), tmp_path).system
    assert system.space.n_states == 12
    with pytest.raises(vmc.InputError, match="different sites"):
        vmc.Sites("electron", 2).n(0) + vmc.Sites("electron", 2, double_occupancy=False).n(0)


def test_a_multiplet_has_the_constant_of_its_terms(tmp_path):
    def energies(shift):
        table = from_python(tmp_path, "hubbard", n_up=2, n_down=1, args={"shift": shift})
        return [each.energy for each in planned(table, tmp_path).system.multiplets()]

    # The shift adds U (N / 4 - 3 / 2).
    assert energies(0)
    assert energies(0.5) == pytest.approx(np.array(energies(0)) - 20)


def test_charges_of_unlike_sites_and_staggered_ones_are_noticed(tmp_path):
    assert planned(from_python(tmp_path, "cavity"), tmp_path).system.has_many_sectors
    pairs = [{"op": "Sp(i) Sp(j)", "on": 1, "hc": True}]
    for size, is_bipartite in ((6, True), (5, False)):
        system = system_for(ring_of(size, "terms", site={"kind": "spin"}, terms=pairs))
        assert system.has_many_sectors == is_bipartite


def test_a_given_momentum_is_sought_in_all_charges(tmp_path):
    system = ring_of(6, "heisenberg", j=-1, delta=2)
    assert "3 values of total_sz" in entry.check(
        {"system": system, "model": {"momentum": 1}, "output": tmp_path}
    )


def test_a_model_without_the_sign_rule_is_complex(tmp_path):
    plan = planned(ring_of(6, "heisenberg"), tmp_path, model={"kind": "rbm", "sign_rule": False})
    assert plan.config.model.get("dtype", None) == "complex"


@pytest.mark.parametrize(
    ("system", "model", "key", "values"),
    [
        (ring_of(4, "bose_hubbard", u=2, n_particles=2), {}, "n_particles", [2, 3]),
        (twisted_ring(5, 0, "tv", v=1, n_fermions=1), {"momentum": 0}, "lattice.twist", [0, 0.1]),
    ],
)
def test_a_point_with_other_parameters_starts_anew(system, model, key, values):
    scan = {"key": f"system.{key}", "values": values}
    config = entry.read({"system": system, "model": model, "scan": scan}, ())
    assert sequence.checked_parts(config, world())[1] == [False, False]


def test_netkets_parameters_on_sites_of_zero_and_one_keep_their_meaning(tmp_path):
    kernel = np.random.default_rng(0).normal(size=(3, 3))
    path = tmp_path / "rbm.mpack"
    path.write_bytes(serialization.msgpack_serialize({"params": {"Dense": {"kernel": kernel}}}))
    config = {"run": {"init_from": path}, "output": tmp_path / "o"}
    vmc.solve(config | {"system": from_python(tmp_path, "qubits")}, evaluate=True)
    x = np.array([[0, 0, 0], [0, 1, 1]])
    log_psi = vmc.load(tmp_path / "o").predict(x)
    np.testing.assert_allclose(np.diff(log_psi), np.diff(np.log(np.cosh(x @ kernel)).sum(axis=1)))
    bosons = ring_of(3, "bose_hubbard", u=1, n_particles=1)
    with pytest.raises(vmc.InputError, match="another state"):
        vmc.solve(config | {"system": bosons, "output": tmp_path / "p"})


def test_netket_gets_the_same_state_of_spins_one(tmp_path):
    from vmc.netket.export import to_netket

    _, psi = exactly_measured(ring_of(3, "heisenberg", s=1), tmp_path)
    np.testing.assert_allclose(to_netket(tmp_path).to_array(), psi, atol=1e-12)


def test_electrons_under_an_rbm_keep_both_counts(tmp_path):
    table = from_python(tmp_path, "hubbard", n_up=2, n_down=1, args={"shift": 0})
    space = planned(table, tmp_path, model={"kind": "rbm"}).system.space
    assert netket_hilbert(space).n_fermions_per_spin == (1, 2)


def test_the_v_score_of_bosons_takes_all_states_alike():
    system = system_for(ring_of(12, "bose_hubbard", u=4, n_particles=12))
    # Of N bosons on L sites, <n (n - 1)> = 2 N (N - 1) / (L (L + 1)).
    assert _mean_energy(system) == pytest.approx(2 * 12 * 2 * 12 * 11 / (12 * 13), rel=0.02)


def test_a_ladder_has_the_momentum_of_its_antiferromagnet():
    ladder = {"kind": "cell", "vectors": [[1, 0]], "sites": [[0, 0], [0, 1]], "size": [4]}
    momenta = system_for({"kind": "heisenberg", "lattice": ladder}).graph.momenta
    assert np.isclose(momenta, np.pi).all(axis=1).sum() == 1
