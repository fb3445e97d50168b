"""Pseudopotentials, forces, spin and the density matrix, against PySCF and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built import system_for
from flax import linen as nn
from hypothesis import given, settings
from hypothesis import strategies as st

import vmc
from launch import metrics_of, succeed, write_config
from tiers import slow
from vmc.measure.accumulators import Blocks
from vmc.measure.density_matrix import DensityMatrix
from vmc.measure.forces import Forces
from vmc.measure.passes import SampleRows
from vmc.models.determinants import signed_log
from vmc.models.molecules.determinants import Determinants
from vmc.models.molecules.networks import FermiNet
from vmc.spaces.base import probe_states
from vmc.spaces.molecule import scrambled
from vmc.systems.molecules import hartree_fock, pyscf_input
from vmc.wavefunction.psi import Ansatz, Wavefunction

WATER = [["O", 0, 0, 0], ["H", 1.43, 1.11, 0], ["H", -1.43, 1.11, 0]]


def table_of(atoms, **keys):
    return {"kind": "molecule", "atoms": atoms, "unit": "bohr"} | keys


def psi_of(space, function):
    """Return the state with these amplitudes of the electrons and the nuclei."""

    class Given(nn.Module):
        def __call__(self, x):
            return signed_log(function(*space.split(x)))

    return Wavefunction(Ansatz(Given(), "real", 4096, "general", levels=None), {}, {})


def ferminet(space, kernels, width=8):
    model, rng = Determinants(space, FermiNet(space, width, 2), 2), np.random.default_rng(0)
    params = jax.jit(model.init)(jax.random.key(0), probe_states(space, 1))["params"]
    params = jax.tree.map(lambda p: p + 0.1 * rng.normal(size=p.shape), jax.device_get(params))
    return Wavefunction(Ansatz(model, "real", 64, kernels, levels=None), params, {})


def estimate(estimator, psi, x, energies, weights):
    channels = np.asarray(jax.jit(estimator.channels)(psi, SampleRows(x, energies, x, weights > 0)))
    sums = (weights[:, None] * channels).reshape(32, -1, channels.shape[1]).sum(axis=1)
    return estimator.results(Blocks(sums, weights.reshape(32, -1).sum(axis=1), len(x), False))


@pytest.mark.parametrize(("element", "charge"), [("C", 3), slow("Si", 3), slow("Br", 6)])
def test_a_gaussian_orbital_has_pyscfs_energy_of_the_core(element, charge):
    from pyscf import gto
    from pyscf.dft import gen_grid

    centre = np.array([0.3, -0.2, 0.4])
    molecule = gto.M(
        atom=[[element, (0, 0, 0)], ["ghost-H", centre]],
        basis={element: [[0, [1.0, 1.0]]], "ghost-H": [[0, [0.6, 1.0]]]},
        ecp={element: "ccecp"},
        unit="bohr",
        charge=charge,
        spin=1,
    )
    system = system_for(table_of([[element, 0, 0, 0]], ecp="ccecp", charge=charge, spin=1))
    psi = psi_of(system.space, lambda r, _: jnp.exp(-0.6 * ((r[:, 0] - centre) ** 2).sum(axis=1)))
    grid = gen_grid.Grids(gto.M(atom="Ne", verbose=0)).set(atom_grid=(150, 302), prune=None).build()
    x = np.hstack([grid.coords, 0 * grid.coords])
    values = jax.jit(system.hamiltonian.pseudopotentials.local_values)(psi, x, x)
    density = grid.weights * molecule.eval_gto("GTOval", grid.coords)[:, 1] ** 2
    is_near = density > 1e-30
    expected = molecule.intor("ECPscalar")[1, 1]
    assert density[is_near] @ values[is_near] == pytest.approx(expected, abs=1e-4)


def test_each_element_beyond_helium_has_a_core_and_orbitals_outside_it():
    for charge in range(3, 37):
        space = system_for(table_of([[charge, 0, 0, 0]], ecp="ccecp")).space
        assert space.cores == (2 if charge <= 10 else 10 if charge <= 30 else 28,)
        assert (
            min(each.shell for each in space.filled_orbitals())
            == {2: 2, 10: 3, 28: 4}[space.cores[0]]
        )
    assert system_for(table_of(WATER, ecp="ccecp")).space.cores == (2, 0, 0)


@settings(max_examples=5)
@given(st.floats(-5, 5), st.floats(0.05, 2))
def test_scrambled_positions_are_uniform_and_independent(centre, width):
    lots = np.asarray(
        scrambled(centre + width * np.random.default_rng(0).normal(size=(40_000, 3)), 4)
    )
    np.testing.assert_allclose(lots.mean(axis=0), 0.5, atol=0.01)
    np.testing.assert_allclose(np.cov(lots.T), np.eye(4) / 12, atol=0.003)


@pytest.mark.parametrize(
    ("table", "width"),
    [
        (table_of([["Li", 0, 0, 0]]), 8),
        slow(table_of([["Li", 0, 0, 0]], spin=-3), 20),
        slow(table_of([[["H", 0, 0, 0], ["H", 0, 0, r]] for r in (1.4, 2)]), 8),
        slow(table_of(WATER, ecp="ccecp"), 8),
    ],
)
def test_the_kernel_gives_the_local_energy_of_autodiff(table, width):
    system = system_for(table | {"laplacian": "loop"})
    psi, x = ferminet(system.space, "numba", width), probe_states(system.space, 19)
    by_kernel = system_for(table).hamiltonian.local_values
    expected = jax.jit(system.hamiltonian.local_values)(psi.with_kernels("general"), x)
    np.testing.assert_allclose(jax.jit(by_kernel)(psi, x), expected, rtol=1e-8)
    quick, plain = map(jax.jit, (Wavefunction.quick_log_amplitudes, Wavefunction.log_amplitudes))
    np.testing.assert_allclose(quick(psi, x), plain(psi, x), atol=1e-10)


def around_nuclei(nuclei, n, rng):
    """Return points [n, 3] from the sum of exp(-1.5 r) about the nuclei, and that density."""
    directions = rng.normal(size=(n, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    points = nuclei[rng.integers(len(nuclei), size=n)] + rng.gamma(3, 1 / 1.5, (n, 1)) * directions
    return points, np.exp(-1.5 * np.linalg.norm(points[:, None] - nuclei, axis=2)).sum(axis=1)


def test_the_force_in_the_hydrogen_ion_is_the_slope_of_its_energy():
    axis = np.array([0.48, 0.6, 0.64])
    system = system_for(table_of([["H", 0, 0, 0], ["H", *(2 * axis).tolist()]], charge=1))
    psi = psi_of(
        system.space, lambda r, nuclei: jnp.exp(-jnp.linalg.norm(r - nuclei, axis=2)).sum(1)
    )
    nuclei = system.space.nuclei[0]
    points, density = around_nuclei(nuclei, 2**16, np.random.default_rng(0))
    x = np.hstack([points, np.tile(nuclei.ravel(), (len(points), 1))])
    weights = np.exp(2 * psi.log_model(x).real) / density
    energies = jax.jit(system.hamiltonian.local_values)(psi, x)
    found = estimate(Forces(system.hamiltonian), psi, x, energies, np.asarray(weights))["forces"]
    # The closed form for this state, at a distance of 2.
    np.testing.assert_allclose(found["mean"], np.outer([-1, 1], 0.053804 * axis), atol=2e-3)
    assert np.max(found["error"]) < 1e-3


@pytest.mark.slow
def test_a_runs_force_under_a_pseudopotential_is_the_slope_of_the_exact_energy(tmp_path):
    from pyscf import gto

    def atoms(distance):
        return [["Na", 0, 0, 0], ["H", 0, 0, distance]]

    def energy(distance):
        # Hartree-Fock is exact for the one electron of this ion.
        keys = {"basis": "ccecp-aug-cc-pvqz", "ecp": {"Na": "ccecp"}, "charge": 1, "spin": 1}
        return gto.M(atom=atoms(distance), unit="bohr", verbose=0, **keys).UHF().kernel()

    config = {
        "system": table_of(atoms(2.5), ecp="ccecp", charge=1),
        "model": {"width": 16, "depth": 2, "determinants": 2, "pretrain_steps": 200},
        "run": {"steps": 300},
        "measure": {"n_samples": 2**14, "observables": ["forces"]},
    }
    forces = vmc.solve(config | {"output": str(tmp_path)}).observables["forces"]
    slope = (energy(2.51) - energy(2.49)) / 0.02
    assert forces["mean"][1][2] == pytest.approx(-slope, abs=4e-3)


@pytest.mark.slow
def test_the_forces_on_each_sample_of_water_add_up_to_nothing():
    system = system_for(table_of(WATER, ecp="ccecp"))
    psi, x = ferminet(system.space, "numba"), probe_states(system.space, 8)
    channels = jax.jit(Forces(system.hamiltonian).channels)(
        psi, SampleRows(x, jnp.ones(8), x, None)
    )
    terms = np.reshape(channels[:, :-1], (8, 3, 3, 3))
    assert np.abs(terms.sum(axis=2)).max() < 1e-5 * np.abs(terms).max()


def test_one_electron_fills_one_natural_orbital():
    system = system_for(table_of([["H", 0, 0, 0]]))
    psi = psi_of(system.space, lambda r, _: jnp.exp(-jnp.linalg.norm(r[:, 0], axis=1)))
    points, density = around_nuclei(np.zeros((1, 3)), 2**15, np.random.default_rng(0))
    x, weights = (
        np.hstack([points, 0 * points]),
        np.exp(-2 * np.linalg.norm(points, axis=1)) / density,
    )
    found = estimate(
        DensityMatrix(system.space, pyscf_input.orthonormal_basis(system.space)),
        psi,
        x,
        weights,
        weights,
    )
    np.testing.assert_allclose(found["natural_occupations"]["mean"], [1, 0, 0, 0, 0], atol=0.015)
    assert found["one_body"]["basis"][0] == "0 H 1s"


def test_the_penalty_is_0_for_a_singlet_and_lifts_a_triplet():
    system = system_for(table_of([["He", 0, 0, 0]], total_spin=0))
    x = probe_states(system.space, 4)
    for sign, expected in ((1, 0), (-1, 2 * system.hamiltonian.spin_penalty)):
        psi = psi_of(system.space, lambda r, _, s=sign: r[:, 0, 0] + s * r[:, 1, 0])
        np.testing.assert_allclose(
            jax.jit(system.hamiltonian.penalty)(psi, x), expected, atol=1e-12
        )


def test_the_mean_field_of_a_stretched_bond_is_the_stable_one():
    space = system_for(table_of([["H", 0, 0, 0], ["H", 0, 0, 6]])).space
    # With both spins in one orbital, it would be -0.83.
    assert hartree_fock.solve(space).energies == pytest.approx([-0.9998], abs=5e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"total_spin": 0.5}, "system.total_spin"),
        ({"total_spin": 2}, "system.total_spin"),
        ({"total_spin": 0.3}, "system.total_spin"),
        ({"total_spin": 1, "spin": 0}, "total_spin"),
        ({"ecp": "bfd"}, "system.ecp"),
    ],
)
def test_an_impossible_spin_or_potential_is_refused(keys, message):
    with pytest.raises(vmc.InputError, match=message):
        system_for(table_of([["He", 0, 0, 0]], **keys))


def test_without_pyscf_the_message_gives_the_command(monkeypatch):
    monkeypatch.setattr(pyscf_input, "is_available", lambda: False)
    with pytest.raises(vmc.InputError, match="pip install pyscf"):
        system_for(table_of([["C", 0, 0, 0]], ecp="ccecp"))


@pytest.mark.mpi
@pytest.mark.slow
def test_the_rank_count_changes_nothing_under_a_pseudopotential(tmp_path):
    config = {
        "system": table_of([["Be", 0, 0, 0]], ecp="ccecp", total_spin=0),
        "model": {"width": 8, "depth": 1, "determinants": 1, "pretrain_steps": 3},
        "sampler": {"n_samples": 32},
        "run": {"steps": 3},
        "measure": {"n_samples": 64, "observables": ["forces", "one_body", "spin_squared"]},
    }
    path = write_config(tmp_path / "c.toml", config | {"output": "three"})
    assert "Correlation energy gained" in succeed("-m", "vmc.run", path, ranks=3).stdout
    vmc.solve(path, overrides=[f"output={tmp_path}/one"])
    one, three = (metrics_of(tmp_path / name)["energy"] for name in ("one", "three"))
    np.testing.assert_allclose(three, one, rtol=1e-7)
