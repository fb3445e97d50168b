"""Electrons in real space, against analytic results, Hessians and PySCF."""

import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from built import system_for
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st
from pyscf import gto, scf

import vmc
from launch import metrics_of, result_of, succeed, write_config
from oracles import assert_close
from tiers import slow
from vmc.algorithms.pretraining import OrbitalTarget
from vmc.cli.main import main
from vmc.config.reading import read_config
from vmc.io import geometry
from vmc.io.text import read_text
from vmc.kinds.systems.building import build_system, read_inputs
from vmc.models.molecules.determinants import Determinants
from vmc.models.molecules.networks import FermiNet, Psiformer
from vmc.operators.coulomb import Coulomb
from vmc.parallel.world import world
from vmc.samplers.electrons import ElectronMoves
from vmc.spaces.base import probe_states
from vmc.spaces.molecule import MoleculeSpace
from vmc.systems.molecules import hartree_fock
from vmc.wavefunction.psi import Ansatz, Wavefunction

LIH = MoleculeSpace((3, 1), ((0, 0, 0, 0.2, 0.1, 3.0),), 2, 2)
HYDROGEN = MoleculeSpace((1,), ((0.5, 0, 0),), 1, 0)
WATER = "3\nwater\nO 0 0 0.1173\nH 0 0.7572 -0.4692\nH 0 -0.7572 -0.4692\n"


class Exponential(nn.Module):
    """exp(-r) around the nucleus, times a plane wave."""

    wave: float = 0.0

    @nn.compact
    def __call__(self, x):
        decay = self.param("decay", nn.initializers.ones, ())
        value = -decay * jnp.linalg.norm(x[:, :3] - x[:, 3:], axis=1)
        return value + 1j * self.wave * decay * x[:, 0] if self.wave else value


def molecule(*atoms, **keys):
    return {"kind": "molecule", "atoms": list(atoms), "unit": "bohr"} | keys


def wavefunction(network, space=LIH):
    model, x = Determinants(space, network(space, 4, 1), 1), probe_states(space, 3)
    params = jax.jit(model.init)(jax.random.key(0), x)["params"]
    return Wavefunction(Ansatz(model, "real", 64), params, {}), x


@pytest.mark.parametrize(("langevin", "laplacian"), [(False, "loop"), (True, "forward")])
def test_exact_hydrogen_has_zero_variance_and_the_right_radius(langevin, laplacian):
    sampler = vmc.Metropolis(ElectronMoves(HYDROGEN, langevin), n_samples=16_384, n_burn_in=2000)
    state = vmc.VariationalState(sampler, Exponential())
    energy = state.expect(Coulomb(HYDROGEN, laplacian))
    assert energy.mean == pytest.approx(-0.5, abs=1e-12)
    assert energy.variance < 1e-24
    radii = np.linalg.norm(state.sample()[..., :3] - [0.5, 0, 0], axis=2).mean(axis=1)
    assert radii.mean() == pytest.approx(1.5, abs=4 * radii.std() / 16)
    assert 0.4 < state.acceptance() < 0.62


def test_a_phase_adds_kinetic_energy():
    psi = Wavefunction(Ansatz(Exponential(0.6), "complex", 8), {"decay": 1.0}, {})
    found = jax.jit(Coulomb(HYDROGEN).local_values)(psi, jnp.array([[2.5, 0, 0, 0.5, 0, 0]]))
    assert complex(found[0]) == pytest.approx(-0.5 + 0.6**2 / 2 + 0.6j)


@pytest.mark.parametrize("network", [FermiNet, Psiformer])
@pytest.mark.slow
def test_exchange_laplacians_and_cusps(network):
    psi, x = wavefunction(network)
    log_psi = jax.jit(psi.log_model)
    for order in ([1, 0, 2, 3, 4, 5], [0, 1, 3, 2, 4, 5]):
        assert_close(
            np.exp(log_psi(x.reshape(3, 6, 3)[:, order].reshape(3, -1)) - log_psi(x)), -np.ones(3)
        )

    @jax.jit
    @jax.vmap
    def kinetic(walker):
        def real(walker):
            return psi.log_model(walker[None])[0].real

        return (
            -(
                jnp.trace(jax.hessian(real)(walker)[:12, :12])
                + (jax.grad(real)(walker)[:12] ** 2).sum()
            )
            / 2
        )

    for kind in ("loop", "forward"):
        found = jax.jit(Coulomb(LIH, kind).kinetic)
        assert_close(found(psi, x), kinetic(x))
    # The potential diverges where an electron meets a nucleus, or one of either spin.
    close = np.tile(x[0].reshape(6, 3), (3, 1, 1))
    close[:, 0] = close[0, [4, 2, 1]] + [[1e-6], [1e-6], [1e-4]]
    close = close.reshape(3, -1)
    assert np.abs(found(psi, close) + Coulomb(LIH).potential(close)).max() < 200


@pytest.mark.parametrize("laplacian", ["loop", slow("forward")])
def test_float32_keeps_the_local_energies_of_a_molecule_far_from_the_origin(laplacian):
    psi, _ = wavefunction(FermiNet)
    x, energies = probe_states(LIH, 64), jax.jit(Coulomb(LIH, laplacian).local_values)
    # This electron would see its distance from the nucleus change by a tenth.
    x = x.at[0, :3].set(x[0, 12:15] + 1e-3) + 3000
    expected = energies(psi, x)
    errors = np.abs(energies(psi.in_precision("mixed"), x) - expected) / (1 + np.abs(expected))
    assert 0 < np.median(errors) < 1e-5
    assert errors.max() < 0.05


@pytest.mark.slow
def test_the_forward_laplacian_follows_a_pair_by_its_own_coordinates_alone():
    psi, x = wavefunction(FermiNet)
    text = str(jax.make_jaxpr(Coulomb(LIH, "forward").local_values)(psi, x[:1]))
    # Of one walker: the derivatives, the two electrons, and four features.
    assert 6 <= max(map(int, re.findall(r"\[1,(\d+),1,4,4,4\]", text))) < 12


def test_the_pretraining_target_equals_pyscfs_orbitals():
    x = probe_states(LIH, 5)
    mol = gto.M(
        atom=[("Li", (0, 0, 0)), ("H", (0.2, 0.1, 3))],
        unit="bohr",
        basis="cc-pvtz",
        verbose=0,
    )
    orbitals = scf.UHF(mol).run(chkfile=None).mo_coeff[0][:, :2]
    expected = mol.eval_gto("GTOval_sph", np.asarray(x[:, :3])) @ orbitals
    assert_close(
        np.abs(OrbitalTarget(LIH, hartree_fock.solve(LIH).orbitals)(x)[:, 0]),
        np.abs(np.pad(expected, ((0, 0), (0, 2)))),
        1e-5,
    )


def test_pretraining_does_not_spread_the_tails_of_a_chain(tmp_path):
    config = {
        "system": molecule(*[["H", 0, 0, 1.8 * k] for k in range(4)], spin=0),
        "model": {"width": 4, "depth": 1, "determinants": 1, "pretrain_steps": 150},
        "sampler": {"n_samples": 16, "n_chains": 16, "n_burn_in": 2},
        "optimizer": {"kind": "sgd", "learning_rate": 1e-9},
        "measure": {"n_samples": 32, "observables": []},
        "run": {"steps": 1, "kernels": "jax"},
    }
    vmc.solve(config | {"output": tmp_path})
    exponents = np.exp(vmc.load(tmp_path).parameters["exponents_0"])
    # All start at 1, that of a hydrogen atom.
    assert exponents.min() > 0.98
    assert exponents.max() > 1.05


def test_helium_and_its_observables(tmp_path):
    tables = {"model": {"pretrain_steps": 30}, "sampler": {"n_samples": 256}, "run": {"steps": 150}}
    result = vmc.solve(tables | {"system": molecule(["he", 1, 2, 3]), "output": tmp_path})
    found = result.observables
    assert -4 * result.energy.error < result.energy.mean + 2.903724 < 0.005
    assert found["kinetic_energy"]["mean"] == pytest.approx(2.9037, abs=0.15)
    assert found["spin_squared"]["mean"] == pytest.approx(0, abs=0.02)
    np.testing.assert_allclose(found["dipole"]["mean"], 0, atol=0.08)


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.parametrize("optimizer", ["kfac", "sr"])
@pytest.mark.slow
def test_states_of_some_geometries_resume_on_three_ranks(tmp_path, optimizer):
    frames = [[["H", 0, 0, 0], ["H", 0, 0, length]] for length in (1, 2, 3)]
    config = {
        "system": molecule(*frames, charge=1, n_states=2),
        "model": {"width": 4, "depth": 1, "determinants": 1},
        "sampler": {"n_samples": 14, "n_chains": 7, "n_systems": 2, "n_burn_in": 4},
        "optimizer": {"kind": optimizer},
        "measure": {"n_samples": 28, "observables": []},
        "run": {"steps": 6, "checkpoint_every": 3},
    }
    path = write_config(tmp_path / "c.toml", config | {"output": "out"})
    vmc.solve(path)
    shutil.copytree(tmp_path / "out", tmp_path / "alone")
    (tmp_path / "out" / "checkpoints" / "step-00000006.h5").unlink()
    assert "Resuming from step 3" in succeed("-m", "vmc.run", path, ranks=3).stdout
    one, three = (result_of(tmp_path / name) for name in ("alone", "out"))
    assert [(m["system"], m["state"]) for m in three["members"]] == [divmod(k, 2) for k in range(6)]
    assert_close(*([m["energy"]["mean"] for m in r["members"]] for r in (one, three)), 1e-8)
    assert [system["coordinate"] for system in three["systems"]] == [1, 2, 3]
    metrics = metrics_of(tmp_path / "out")
    assert (np.isfinite(metrics["member_energy"]).sum(axis=1) == 4).all()
    assert metrics["overlap"].shape == (6, 3, 2, 2)
    assert b"overlap/2-0-1" in next((tmp_path / "alone" / "tensorboard").iterdir()).read_bytes()
    assert main(["report", str(tmp_path / "out")]) == 0
    assert "Energy curve" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    "text",
    [
        WATER.replace("\n", "\r\n") + "\r\n\r\n",
        WATER.replace("water", "").replace(" ", "\t"),
        WATER.replace("O", "8").replace("H", "h"),
        WATER.replace("92\n", "92 0.41 x\n").replace("\nH", "\n  H1"),
        WATER.replace(".", ","),
        re.sub("(?m)^([OH]) ", r"\1 7 8 9 ", WATER).replace(
            "water", 'Properties=species:S:1:forces:R:3:pos:R:3 pbc="F F F"'
        ),
    ],
)
def test_other_spellings_of_an_xyz_file(tmp_path, text):
    (tmp_path / "w.xyz").write_bytes(text.encode())
    found = geometry.from_xyz(read_text(tmp_path / "w.xyz"), "w.xyz", "angstrom")
    assert found[:2] == geometry.from_xyz(WATER, "w.xyz", "angstrom")[:2]
    assert (found.charges, found.coordinates[0][4]) == ((8, 1, 1), pytest.approx(1.4309006))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4" + WATER[1:], "line 1: the atom count is 4, but 3"),
        ("2" + WATER[1:], "line 5: expected the number of atoms.* declares 2, too few"),
        (WATER.replace("O", "Qq"), "line 3: 'Qq' is an unknown element"),
        (WATER.replace("-0.7572", "0.7572"), "line 5: this nucleus is on top of that of line 4"),
        (WATER + WATER.replace("O", "S"), "line 8: this geometry has other atoms"),
        (WATER[:-9], "line 5: expected an element and three"),
        ('1\nLattice="2 0 0 0 9 0 0 0 9"\nH 0 0 0', "line 2: this frame is periodic"),
        ('1\npbc="F T F"\nH 0 0 0', "line 2: this frame is periodic"),
        ("1\nProperties=species:S:1:pos:R:3:q:R:1\nH 0 0 0", "4 values, but Properties names 5"),
        ("1\ncharge=1\nHe 0 0 0\n1\ncharge=0\nHe 0 0 1", "frames differ in charge"),
        ("2\n\nH 0 0.0 0.0 0.0\nH -1 0.0 0.0 0.7", "line 3: the second column could be x"),
        ("1\n\nHe 2.0 0 0 0", "line 3: the second column could be x"),
    ],
)
def test_bad_xyz_files(text, message):
    with pytest.raises(vmc.InputError, match=message):
        geometry.from_xyz(text, "w.xyz", "angstrom")


@pytest.mark.parametrize(
    ("comment", "keys", "electrons", "bohr"),
    [
        ("charge=1", {}, (2, 1), 1.8897261),
        ("LiH in bohr, multiplicity: 3", {}, (3, 1), 1.0),
        (
            "charge=0 multiplicity=3 units=bohr",
            {"charge": 1, "unit": "angstrom"},
            (2, 1),
            1.8897261,
        ),
    ],
)
def test_an_xyz_comment_gives_what_the_config_leaves_open(tmp_path, comment, keys, electrons, bohr):
    (tmp_path / "m.xyz").write_text(f"2\n{comment}\nLi 0 0 0\nH 0 0 1\n")
    config = read_config({"system": {"kind": "molecule", "file": tmp_path / "m.xyz"} | keys})
    inputs = read_inputs(config, world())
    space = build_system(config, inputs).space
    assert (space.n_up, space.n_down) == electrons
    assert space.nuclei[0, 1, 2] == pytest.approx(bohr)


@given(st.integers(1, 36))
def test_atoms_follow_hunds_rule(charge):
    unpaired = "101012321010123210101236543210123210"
    space = system_for({"kind": "molecule", "atoms": [[charge, 0, 0, 0]], "unit": "bohr"}).space
    assert space.n_up - space.n_down == int(unpaired[charge - 1])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"system": {"kind": "molecule", "atoms": [["H", 0, 0, 0]]}}, "without a unit"),
        ({"system": molecule(["H", 0, 0])}, "atom 1: write it as"),
        ({"system": molecule(["Li", 0, 0, 0], charge=1, spin=1)}, "spin = 1 does not fit the 2"),
        ({"system": molecule(["H", 0, 0, 0], charge=1)}, "leaves 0 electrons"),
        ({"system": molecule(["H", 0, 0, 0]), "sampler": {"kind": "exact"}}, "sampler.kind"),
    ],
)
def test_bad_input_is_refused(tmp_path, tables, message):
    with pytest.raises(vmc.InputError, match=message):
        vmc.solve(tables | {"output": tmp_path / "out"})
