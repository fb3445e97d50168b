"""Integrals over complex orbitals, and files that do not end with their core energy."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyscf import fci

import vmc
from vmc.io.fcidump import read_fcidump
from vmc.systems.fermions.integrals import from_integrals


def fourfold_copies(p, q, r, s):
    return [(p, q, r, s), (q, p, s, r), (r, s, p, q), (s, r, q, p)]


def eightfold_copies(p, q, r, s):
    return fourfold_copies(p, q, r, s) + fourfold_copies(q, p, r, s)


def written(one_body, two_body, copies, pick=max, header="", end="0.0 0 0 0 0\n"):
    """Return a file that lists one of each set of copies."""
    size = len(one_body)
    sets = sorted({tuple(sorted(copies(*i))) for i in itertools.product(range(size), repeat=4)})
    entries = [(two_body[i], *np.add(i, 1)) for i in map(pick, sets)]
    pairs = zip(*np.tril_indices(size), strict=True)
    entries += [(one_body[p, q], p + 1, q + 1, 0, 0) for p, q in pairs]
    lines = [
        f"{value:.15f} {p} {q} {r} {s}\n" for value, p, q, r, s in entries if abs(value) > 1e-12
    ]
    return f"&FCI NORB={size},NELEC=2,MS2=0,{header}\n&END\n{''.join(lines)}{end}"


def hubbard_ring(size, u=4.0):
    hopping, repulsion = -np.roll(np.eye(size), 1, axis=0), np.zeros((size,) * 4)
    repulsion[np.diag_indices(size, 4)] = u
    return hopping + hopping.T, repulsion


def in_plane_waves(one_body, two_body):
    waves = np.fft.fft(np.eye(len(one_body)), norm="ortho")
    two_body = np.einsum(
        "ijkl,ip,jq,kr,ls->pqrs", two_body, *[waves.conj(), waves] * 2, optimize=True
    )
    return (waves.conj().T @ one_body @ waves).real, two_body.real


@pytest.mark.parametrize("size", [4, 5])
def test_a_ring_in_plane_waves_has_the_spectrum_of_the_ring(size):
    text = written(*in_plane_waves(*hubbard_ring(size)), fourfold_copies, end="")
    system = from_integrals(read_fcidump(text, "f"))
    states = system.space.all_states()
    _, others, elements = system.hamiltonian.connections(states)
    matrix = np.zeros((len(states),) * 2)
    columns = system.space.index(others.reshape(-1, states.shape[1])).reshape(elements.shape)
    np.add.at(matrix, (np.asarray(system.space.index(states))[:, None], columns), elements)
    expected = fci.direct_spin1.kernel(*hubbard_ring(size), size, (1, 1), nroots=6)[0]
    np.testing.assert_allclose(np.linalg.eigvalsh(matrix)[:6], expected, atol=1e-9)


@given(st.integers(3, 5), st.integers(0, 99))
def test_a_file_reads_back_whichever_copies_it_lists(size, seed):
    rng = np.random.default_rng(seed)
    pick = random.Random(seed).choice
    factors = rng.normal(size=(3, size, size))
    factors += factors.swapaxes(1, 2)
    real = factors[0], np.einsum("kpq,krs->pqrs", factors, factors)
    plane = in_plane_waves(*hubbard_ring(size, rng.uniform(1, 8)))
    for integrals, copies in (
        (real, eightfold_copies),
        (real, fourfold_copies),
        (plane, fourfold_copies),
    ):
        found = read_fcidump(written(*integrals, copies, pick), "f")
        np.testing.assert_allclose(found.one_body, integrals[0], atol=1e-12)
        np.testing.assert_allclose(found.two_body, integrals[1], atol=1e-12)


def test_the_header_decides_what_the_entries_leave_open():
    body = "\n&END\n0.7 1 1 1 1\n0.7 2 2 2 2\n0.6 2 2 1 1\n0.2 1 2 2 1\n-1 1 1 0 0\n0.0 0 0 0 0\n"
    with pytest.raises(vmc.InputError, match="Add PERMSYM=8"):
        read_fcidump("&FCI NORB=2,NELEC=2," + body, "f")
    for key, pair_hopping in (("PERMSYM=8", 0.2), ("PERMSYM=4", 0), ("SYMLZ=-1,1", 0)):
        found = read_fcidump(f"&FCI NORB=2,NELEC=2,{key}{body}", "f").two_body
        assert (found[0, 1, 1, 0], found[0, 1, 0, 1]) == (0.2, pair_hopping)


def test_a_model_needs_no_core_line_but_a_cut_file_is_refused():
    ring = hubbard_ring(5)
    whole = written(*ring, eightfold_copies, end="")
    np.testing.assert_array_equal(read_fcidump(whole, "f").one_body, ring[0])
    with pytest.raises(vmc.InputError, match="lacks the one-electron integrals of some orbitals"):
        read_fcidump("\n".join(whole.splitlines()[:-2]), "f")
    levels, repulsions = -np.eye(3), np.einsum("pq,rs->pqrs", np.eye(3), np.eye(3))
    lines = written(levels, repulsions, eightfold_copies).splitlines()
    backwards = lines[:2] + lines[:1:-1]
    assert read_fcidump("\n".join(backwards), "f").two_body.any()
    with pytest.raises(vmc.InputError, match="lacks the integrals of some orbitals"):
        read_fcidump("\n".join(backwards[:-1]), "f")
