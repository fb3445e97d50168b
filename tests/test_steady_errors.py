"""A steady state is unique, and its error bars hold its bias."""

import numpy as np
import pytest
from scipy.linalg import null_space

import vmc
from oracles import dense_lindbladian, dense_pauli, heisenberg_terms, ring
from vmc.operators.lindblad import lindbladian
from vmc.systems.steady_states import relaxation, uniqueness

DEPHASING = [[(1, "z", (site,))] for site in range(3)]


def lowering(*sites):
    return [(weight, axis, (i,)) for i in sites for weight, axis in ((0.5, "x"), (-0.5j, "y"))]


def chain(n_sites):
    return heisenberg_terms(ring(n_sites)[:-1])


def field(axis, n_sites):
    return [(0.7, axis, (site,)) for site in range(n_sites)]


def slowest_rate(n_sites, hamiltonian, jumps):
    first, *rest = (vmc.PauliSum(n_sites, terms) for terms in (hamiltonian, *jumps))
    return relaxation.slowest_rate(lindbladian(first, rest))


@pytest.mark.parametrize(
    ("hamiltonian", "jumps", "expected"),
    [
        (chain(3), [lowering(site) for site in range(3)], True),
        (chain(3) + field("x", 3), DEPHASING, True),
        (chain(3), [lowering(0)], True),
        (chain(3), DEPHASING, False),
        ([(1, "xx", bond) for bond in ring(3)], DEPHASING, False),
        (chain(2) + field("x", 3), [lowering(0), lowering(1)], False),
        (chain(3) + field("x", 3), [lowering(0, 1, 2)], False),
        (chain(3) + field("x", 3), [lowering(1)], False),
        (chain(3), [[(1, "x", (site,))] for site in range(3)], False),
    ],
)
def test_uniqueness_and_the_slowest_rate_equal_those_of_the_matrix(hamiltonian, jumps, expected):
    matrix = dense_lindbladian(3, hamiltonian, jumps=[dense_pauli(3, jump) for jump in jumps])
    assert (np.linalg.matrix_rank(matrix) == 63) == expected
    assert uniqueness.is_unique(hamiltonian, jumps, 3) in (None, expected)
    traceless = null_space(np.eye(8).reshape(1, -1))
    least = np.linalg.svd(matrix @ traceless, compute_uv=False)[-1]
    assert slowest_rate(3, hamiltonian, jumps) == pytest.approx(least * expected, rel=0.05)


def test_the_rules_never_contradict_the_dense_kernel():
    rng, answers = np.random.default_rng(0), []

    def strings(count):
        sites = (rng.permutation(2)[: rng.integers(1, 3)].tolist() for _ in range(count))
        return [(1.0, "".join(rng.choice([*"xyz"], len(each))), each) for each in sites]

    for _ in range(300):
        choices = [*DEPHASING[:2], lowering(0), lowering(1), strings(2)]
        hamiltonian = strings(rng.integers(1, 4))
        jumps = [choices[k] for k in rng.permutation(5)[: rng.integers(1, 4)]]
        matrix = dense_lindbladian(2, hamiltonian, jumps=[dense_pauli(2, jump) for jump in jumps])
        answers.append(uniqueness.is_unique(hamiltonian, jumps, 2))
        assert answers[-1] in (None, np.linalg.matrix_rank(matrix) == 15), (hamiltonian, jumps)
    assert {*answers} == {True, False, None}


def test_a_conserved_parity_is_refused_at_any_size(tmp_path):
    system = {
        "kind": "couplings",
        "n_sites": 8,
        "exchange": [[i, i + 1, [1, 0.5, 0.2]] for i in range(7)],
        "dissipation": {"dephasing": 1},
    }
    with pytest.raises(vmc.InputError, match="more than one steady state"):
        vmc.solve({"system": system, "output": tmp_path / "out"})
    assert not (tmp_path / "out").exists()


def test_the_errors_of_an_exact_sum_hold_the_bias(tmp_path):
    lattice = {"kind": "chain", "size": 3}
    system = {"kind": "ising", "lattice": lattice, "j": 0.5, "h": 0.5, "dissipation": {"decay": 1}}
    result = vmc.solve(
        {
            "system": system,
            "model": {"symmetry": "none"},
            "sampler": {"kind": "exact"},
            "run": {"steps": 25},
            "output": tmp_path,
        }
    )
    terms = [(0.5, "zz", bond) for bond in ring(3)] + [(-0.5, "x", (i,)) for i in range(3)]
    rho = np.linalg.svd(dense_lindbladian(3, terms, decay=1))[2][-1].conj().reshape(8, 8)
    operators = {f"magnetization_{a}": [(1 / 3, a, (i,)) for i in range(3)] for a in "xyz"}
    found, shares = result.observables | {"energy": vars(result.energy)}, []
    for name, operator in (operators | {"energy": terms}).items():
        exact = (np.trace(rho @ dense_pauli(3, operator)) / np.trace(rho)).real
        shares.append(abs(found[name]["mean"] - exact) / found[name]["error"])
    assert 0.05 < max(shares) < 1
    assert found["magnetization_x"]["sampling_error"] == 0


ONE_DAMPED_END = """
import vmc

def jumps(n_sites):
    return [vmc.PauliSum(n_sites, [(0.5, "x", (0,)), (-0.5j, "y", (0,))])]
"""


@pytest.mark.slow
def test_the_errors_hold_the_bias_of_a_spin_that_relaxes_slowly(tmp_path):
    """It is damped only through a weak bond, so a wrong state of it costs next to nothing."""
    (tmp_path / "f.py").write_text(ONE_DAMPED_END)
    system = {"kind": "couplings", "n_sites": 2, "exchange": [[0, 1, 0.02]]}
    system["dissipation"] = {"factory": f"{tmp_path}/f.py:jumps"}
    config = {"system": system, "sampler": {"kind": "exact"}, "run": {"steps": 8}}
    found = vmc.solve(config | {"output": tmp_path / "out"}).observables["magnetization_z"]
    assert 0.1 < abs(found["mean"] + 1) < found["error"]
