"""Lattice fermions and FCIDUMP files, against NetKet, PySCF and dense algebra."""

import built
import jax
import netket as nk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from netket.operator.fermion import create, destroy, number
from pyscf import fci, gto, scf
from pyscf.tools import fcidump

import vmc
from oracles import assert_close, matrix_of
from tiers import slow
from vmc.io.fcidump import read_fcidump
from vmc.job import entry
from vmc.models.determinants import log_determinant_sum
from vmc.spaces.foreign import netket_hilbert
from vmc.systems.fermions.integrals import from_integrals
from vmc.systems.lattices import Lattice

HUBBARD = {
    "kind": "hubbard",
    "lattice": {"kind": "chain", "size": 5},
    "u": 4,
    "n_up": 3,
    "n_down": 2,
}


@pytest.fixture(scope="module")
def radical(tmp_path_factory):
    """A bent chain of five hydrogen atoms: its file's text, and its exact energy."""
    atoms = [("H", (0.1 * k * k, 0.05 * k**3 % 0.3, k)) for k in range(5)]
    field = scf.ROHF(gto.M(atom=atoms, spin=1, verbose=0)).run(chkfile=None)
    path = tmp_path_factory.mktemp("dump") / "h5.fcidump"
    fcidump.from_scf(field, str(path))
    return path.read_text(), fci.FCI(field).kernel()[0]


@pytest.mark.parametrize("counts", [(2, 1), slow((2,)), slow((3,))])
def test_the_signs_equal_netkets_across_periodic_boundaries(counts):
    size = [4] if counts[1:] else [3, 3]
    lattice = Lattice("chain" if counts[1:] else "square", size, [True] * len(size))
    edges = nk.graph.Grid(size).edges()
    if counts[1:]:
        system, spins = (
            built.on(lattice, "hubbard", t=0.7, u=3, n_up=counts[0], n_down=counts[1]),
            (1, -1),
        )
    else:
        system, spins = built.on(lattice, "tv", t=0.7, v=3, n_fermions=counts[0]), (None,)
    hi = netket_hilbert(system.space)
    both_ways = edges + [edge[::-1] for edge in edges]
    expected = sum(-0.7 * create(hi, i, s) @ destroy(hi, j, s) for i, j in both_ways for s in spins)
    pairs = [(i, i) for i in range(4)] if counts[1:] else edges
    expected += sum(3 * number(hi, i, spins[0]) @ number(hi, j, spins[-1]) for i, j in pairs)
    np.testing.assert_array_equal(system.space.all_states(), hi.all_states())
    assert_close(matrix_of(system), expected.to_dense())
    assert np.allclose(
        sum(number(hi, i, spins[0]) for i in range(hi.n_orbitals)).to_dense().diagonal(), counts[0]
    )


def test_the_integrals_give_the_energy_of_full_ci(radical):
    matrix = matrix_of(from_integrals(read_fcidump(radical[0], "h5")))
    assert_close(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix)[0] == pytest.approx(radical[1], abs=1e-9)


@given(st.sampled_from([1, 2, 4, 5, 6]), st.integers(0, 1000))
def test_sums_of_determinants(size, seed):
    matrices = np.random.default_rng(seed).normal(size=(3, 2, size, size))
    found = np.exp(jax.jit(log_determinant_sum)([matrices, matrices[..., :1, :1]]))
    assert_close(found, (np.linalg.det(matrices) * matrices[..., 0, 0]).sum(axis=1))


def test_low_rank_updates_give_the_samples_and_energies_of_whole_determinants(tmp_path):
    found = []
    for kernels in ("jax", "general"):
        system = HUBBARD | {"lattice": {"kind": "square", "size": [4, 3]}}
        config = {"system": system, "model": {"kind": "jastrow", "init_scale": 0.5}}
        config |= {"sampler": {"n_samples": 16, "n_chains": 4, "n_burn_in": 0}}
        plan = entry.prepare(config | {"run": {"kernels": kernels}, "output": tmp_path})
        assert (plan.psi.kernels_for_flips, plan.psi.ansatz.mode) == (kernels, "real")
        _, batch = plan.algorithm.chains.sample(plan.psi, plan.algorithm.chains.scatter(), 0, 0)
        found.append((batch.walkers, plan.algorithm.local_values(plan.psi, batch)))
    assert len(np.unique(found[0][0].reshape(16, -1), axis=0)) > 12
    assert_close(*found)


@pytest.mark.parametrize("kind", ["backflow", "dense_backflow"])
def test_backflow_that_is_switched_off_is_the_ground_state_of_free_fermions(tmp_path, kind):
    model = {"kind": kind, "width": 4, "determinants": 1, "init_scale": 1e-12}
    system = HUBBARD | {"u": 0, "n_down": 1}
    plan = entry.prepare({"system": system, "model": model, "output": tmp_path})
    x = plan.system.space.all_states()
    matrix, psi = matrix_of(plan.system), np.exp(plan.psi.log_amplitudes(x))
    lowest = np.linalg.eigvalsh(matrix)[0]
    np.testing.assert_allclose(matrix @ psi, lowest * psi, atol=1e-8 * abs(psi).max())


def test_a_hubbard_ring_reaches_its_ground_state(tmp_path):
    measure = {"observables": ["density", "spin_squared"]}
    system = HUBBARD | {"n_down": 1}
    result = vmc.solve(
        {"system": system, "run": {"steps": 80}, "measure": measure, "output": tmp_path}
    )
    exact = built.system_for(built.ring_of(5, "hubbard", u=4, n_up=3, n_down=1))
    levels, vectors = np.linalg.eigh(matrix_of(exact))
    assert -4 * result.energy.error < result.energy.mean - levels[0] < 0.01
    doubles = exact.space.by_species(exact.space.all_states()).prod(axis=1).mean(axis=1)
    found = result.observables
    assert found["double_occupancy"]["mean"] == pytest.approx(
        vectors[:, 0] ** 2 @ doubles, abs=0.01
    )
    assert found["spin_squared"]["mean"] == pytest.approx(2, abs=0.02)


@pytest.mark.slow
def test_chains_agree_with_the_sum_for_a_peaked_state(radical, tmp_path):
    (path := tmp_path / "h5").write_text(radical[0])
    config = {"system": {"kind": "fcidump", "file": path}, "output": tmp_path / "out"}
    summed = vmc.solve(config | {"run": {"steps": 150}})
    assert 0 < summed.energy.mean - radical[1] < 1.6e-3
    assert summed.observables["spin_squared"]["mean"] == pytest.approx(0.75, abs=0.01)
    sampled = vmc.solve(config | {"sampler": {"kind": "metropolis"}}, evaluate=True)
    assert sampled.energy.mean == pytest.approx(summed.energy.mean, abs=4 * sampled.energy.error)
    assert sampled.energy.variance == pytest.approx(summed.energy.variance, rel=0.1)
    path.write_text(radical[0].rstrip().rpartition("\n")[0] + "\n1.0 0 0 0 0\n")
    with pytest.raises(vmc.InputError, match=r"system\.file gives other values"):
        vmc.solve(config)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("&END", "/"),
        str.lower,
        lambda text: text.replace("e-", "D-"),
        lambda text: "! a radical\n" + text.replace("ISYM=1,", "ISYM=1, ! 1/2 filled"),
        lambda text: text.replace("e-", "-0"),
        lambda text: text + "-0.5 1 0 0 0\n\n\n",
        lambda text: text.replace("ISYM=1,", "ISYM=1, UHF=.FALSE.,"),
    ],
)
def test_other_spellings_of_a_file(radical, change):
    assert_close(read_fcidump(change(radical[0]), "f"), read_fcidump(radical[0], "f"), 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("ISYM=1,", "IUHF=1,"), "line 3: IUHF is set. Unrestricted"),
        (lambda text: text + "0.0 0 0 0 0", r"line \d+: a second line with four zeros"),
        (lambda text: text.replace("MS2=1", "MS2=0"), "line 1: the spin MS2 = 0 does not fit"),
        (lambda text: text + "0.1 9 1 1 1", "the index 9 is above NORB"),
        (lambda text: text + "7 1 2 1 1", r"this integral is .* on line \d"),
    ],
)
def test_bad_files(radical, change, message):
    with pytest.raises(vmc.InputError, match=message):
        read_fcidump(change(radical[0]), "f")


@given(st.floats(0, 1))
def test_a_file_that_is_cut_anywhere_is_refused(radical, share):
    text = radical[0].rstrip()
    with pytest.raises(vmc.InputError, match=r"line \d+: .*truncated"):
        read_fcidump(text[: int(share * (len(text) - 1))], "f")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"system": HUBBARD | {"n_up": 6}}, "n_up = 6 is impossible on 5 sites"),
        ({"model": {"kind": "rbm"}}, "rbm is for other systems"),
        ({"model": {"spin_flip": 1}}, "spin_flip"),
        ({"sampler": {"rule": "flip"}}, "flip is for other systems. Use swap or hop"),
        ({"measure": {"observables": "forces"}}, "forces is for other systems"),
    ],
)
def test_bad_input_is_refused(tmp_path, tables, message):
    with pytest.raises(vmc.InputError, match=message):
        vmc.solve({"system": HUBBARD, "output": tmp_path / "out"} | tables)
