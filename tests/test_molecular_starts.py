"""Where a molecule's electrons start, and with which spin."""

import itertools

import numpy as np
import pytest
from built import system_for

import vmc
from vmc.job import entry
from vmc.job.caveats import caveats
from vmc.models.molecules.determinants import Determinants
from vmc.models.molecules.networks import FermiNet
from vmc.spaces.base import probe_states
from vmc.systems.molecules import pyscf_input, spin_states

H2 = [["H", 0, 0], ["H", 0, 1.4]]
N2 = [["N", 0, 0], ["N", 0, 2.07]]
O2 = [["O", 0, 0], ["O", 0, 2.282]]
LIH = [["Li", 0, 0], ["H", 0, 3.0]]


def side_by_side(*parts):
    return [[name, 20 * k, y, z] for k, part in enumerate(parts) for name, y, z in part]


def counts_in_parts(atoms, **keys):
    """Return the up and the down electrons of each part, if all first walkers agree on them."""
    space = system_for({"kind": "molecule", "atoms": atoms, "unit": "bohr"} | keys).space
    parts = np.rint(space.split(probe_states(space, 4))[0][..., 0] / 20)
    assert (parts == parts[0]).all()
    by_spin = np.split(parts[0], [space.n_up])
    return [[int(np.sum(each == k)) for each in by_spin] for k in np.unique(parts)]


def test_two_distant_molecules_start_as_singlets_in_any_order_of_the_atoms():
    for order in itertools.islice(itertools.permutations(side_by_side(H2, H2)), 6):
        assert counts_in_parts(list(order)) == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("parts", "keys", "expected"),
    [
        ((N2, N2), {}, [[7, 7], [7, 7]]),
        ((H2, N2), {}, [[1, 1], [7, 7]]),
        ((LIH, H2), {}, [[2, 2], [1, 1]]),
        ((H2, O2), {"spin": 2}, [[1, 1], [9, 7]]),
        (([["Li", 0, 0]], H2), {"charge": 1}, [[1, 1], [1, 1]]),
    ],
)
def test_each_distant_part_starts_with_its_own_electrons(parts, keys, expected):
    assert counts_in_parts(side_by_side(*parts), **keys) == expected


@pytest.mark.slow
def test_two_distant_molecules_have_twice_the_energy_of_one(tmp_path):
    system = {"kind": "molecule", "atoms": side_by_side(H2, H2), "unit": "bohr"}
    brief = {"run": {"steps": 300}, "sampler": {"n_samples": 128}, "measure": {"n_samples": 4096}}
    result = vmc.solve({"system": system, "output": tmp_path} | brief)
    assert result.energy.mean == pytest.approx(2 * -1.174476, abs=0.01)
    assert result.observables["spin_squared"]["mean"] == pytest.approx(0, abs=0.05)


def diatomic(first, second, angstroms):
    atoms = [[first, 0, 0, 0], [second, 0, 0, angstroms]]
    return {"kind": "molecule", "atoms": atoms, "unit": "angstrom"}


@pytest.mark.parametrize(
    ("atoms", "spin"),
    [
        (("O", "O", 1.2075), 2),
        (("Be", "O", 1.331), 0),
        pytest.param(("N", "N", 2.2), 0, marks=pytest.mark.slow),
        pytest.param(("B", "C", 1.49), 3, marks=pytest.mark.slow),
        pytest.param(("C", "H", 1.12), 1, marks=pytest.mark.slow),
        # Its triplet lies only 3 mHa above the singlet.
        pytest.param(("C", "C", 1.2425), None, marks=pytest.mark.slow),
    ],
)
def test_the_spin_is_that_of_the_known_ground_state(atoms, spin):
    assert spin_states.lowest_spin(system_for(diatomic(*atoms)).space) == spin


def test_a_new_run_takes_that_spin_and_warns_if_it_cannot_compare(tmp_path, monkeypatch):
    model = {"width": 4, "depth": 1, "determinants": 1}
    config = {"system": diatomic("N", "H", 1.036), "model": model, "output": tmp_path}
    plan = entry.prepare(config)
    assert (plan.config.system.spin, plan.system.space.counts) == (2, (5, 3))
    assert not [*caveats(plan.system, plan.config, None)]
    monkeypatch.setattr(pyscf_input, "is_available", lambda: False)
    plan = entry.prepare(config)
    assert plan.system.space.counts == (4, 4)
    assert "least spin was assumed" in next(caveats(plan.system, plan.config, None))


def test_a_files_multiplicity_goes_before_the_mean_field(tmp_path):
    (tmp_path / "nh.xyz").write_text("2\nmultiplicity=1\nN 0 0 0\nH 0 0 1.036\n")
    system = {"kind": "molecule", "file": tmp_path / "nh.xyz"}
    model = {"width": 4, "depth": 1, "determinants": 1}
    plan = entry.prepare({"system": system, "model": model, "output": tmp_path / "out"})
    assert plan.system.space.counts == (4, 4)
    assert not [*caveats(plan.system, plan.config, None)]


@pytest.mark.slow
def test_a_resume_keeps_the_spin_and_another_system_finds_its_own(tmp_path):
    brief = {
        "model": {"width": 4, "depth": 1, "determinants": 1, "pretrain_steps": 0},
        "sampler": {"n_samples": 8, "n_burn_in": 1},
        "optimizer": {"kind": "sgd"},
        "measure": {"n_samples": 8, "observables": []},
    }
    config = brief | {"system": diatomic("N", "H", 1.036), "output": tmp_path / "a"}
    vmc.solve(config | {"run": {"steps": 1}})
    start = {"output": tmp_path / "b", "run": {"init_from": tmp_path / "a"}}
    for changes, spin, has_source in (
        ({}, 2, True),
        (start, 2, True),
        (start | {"system": diatomic("N", "H", 1.1)}, 2, True),
        (start | {"system": diatomic("Li", "B", 2.4) | {"charge": 2}}, 0, False),
    ):
        restorer = entry.restorer_for(config | changes)
        assert restorer.plan.config.system.spin == spin
        assert (restorer.origin.source is not None) == has_source


@pytest.mark.slow
def test_training_cannot_flatten_an_envelope(tmp_path):
    system = {"kind": "molecule", "atoms": side_by_side(H2), "unit": "bohr"}
    # Adam's first step multiplies or divides each exponent, which is near 1, by e^1.5.
    wild = {"optimizer": {"kind": "adam", "learning_rate": 1.5}, "run": {"steps": 1}}
    brief = {"sampler": {"n_samples": 64}, "measure": {"n_samples": 256}, "output": tmp_path}
    vmc.solve({"system": system} | wild | brief)
    parameters = vmc.load(tmp_path).parameters
    assert min(np.exp(parameters[f"exponents_{spin}"]).min() for spin in (0, 1)) == pytest.approx(
        0.28
    )


def test_an_exponent_below_the_floor_stays_where_it_is():
    system = {"kind": "molecule", "atoms": side_by_side(H2), "unit": "bohr"}
    model = Determinants(space := system_for(system).space, FermiNet(space), least_exponent=0.25)
    before = np.log([0.1, 0.1, 0.3, 1.0])
    step = model.allowed_change(
        {"exponents_0": before}, {"exponents_0": np.log([0.5, 2, 0.5, 0.5])}
    )
    np.testing.assert_allclose(np.exp(before + step["exponents_0"]), [0.1, 0.2, 0.25, 0.5])
