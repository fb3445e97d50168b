"""The exact value of each name in `measure.observables`, as docs/measuring.md defines it.

To add an observable, write one function under `@observable`. It gets the exact state, and the
run's own entries for what labels their axes, such as `q`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.survey.exact import expected
from benchmarks.survey.exact.expected import Expectations, exactly, over_level, with_imaginary
from benchmarks.survey.exact.molecules import Molecule
from benchmarks.survey.exact.states import State, hermitian

Reported = Mapping[str, Any]
"""The `observables` of one member, point or time, with its `energy` among them."""
Condition = Callable[[Any], bool]


class Observable(NamedTuple):
    """A name, the states that have it, and its exact results."""

    name: str
    conditions: tuple[Condition, ...]
    exact: Callable[[Any, Reported], Expectations]


OBSERVABLES: list[Observable] = []


def observable(name: str, *conditions: Condition) -> Callable[[Any], Any]:
    """Register a function for the states that meet all the conditions, in their order."""

    def register(exact: Callable[[Any, Reported], Expectations]) -> Any:
        OBSERVABLES.append(Observable(name, conditions, exact))
        return exact

    return register


def observables_of(state: State | Molecule) -> dict[str, Observable]:
    """Return what can be asked of a state, by name."""
    return {each.name: each for each in OBSERVABLES if all(c(state) for c in each.conditions)}


def _on(*kinds: str) -> Condition:
    return lambda state: isinstance(state, State) and state.sites.kind in kinds


_on_sites = _on("spin", "boson", "fermion", "electron")
_has_spins = _on("spin", "electron")


def _has_densities(state: State) -> bool:
    return state.kind != "steady" and (state.sites.kind != "spin" or state.sites.n_levels == 2)


def _has_positions(state: State) -> bool:
    return state.geometry.positions is not None


def _is_level(state: State) -> bool:
    return state.kind == "level"


def _is_one_state(state: State) -> bool:
    """Over a degenerate level, eigenvalues give no range for what is not linear in rho."""
    return state.kind == "level" and state.vectors.shape[1] == 1


def _is_molecule(state: State | Molecule) -> bool:
    return isinstance(state, Molecule)


def _two_s(state: State) -> int:
    """The largest sigma^z, which is the natural scale of a spin."""
    return state.sites.n_levels - 1


def _transformed(state: State, name: str, reported: Reported, pairs: np.ndarray) -> Expectations:
    waves = np.exp(1j * np.array(reported[name]["q"]) @ state.geometry.positions.T)
    sums = np.einsum("qi,qj,ijab->qab", waves, waves.conj(), pairs)
    return {name: over_level(sums / state.sites.count, grows=True)}


@observable("magnetization", _has_spins)
def _magnetization(state: State, _: Reported) -> Expectations:
    means = {axis: 2 * state.on_sites(f"S{axis}(i)").mean(axis=0) for axis in "xyz"}
    return {f"magnetization_{axis}": over_level(means[axis], _two_s(state)) for axis in means}


@observable("correlations", _has_spins)
def _correlations(state: State, _: Reported) -> Expectations:
    return {"correlations": over_level(4 * state.on_pairs("S(i).S(j)"), _two_s(state) ** 2)}


@observable("structure_factor", _has_spins, _has_positions)
def _structure_factor(state: State, reported: Reported) -> Expectations:
    return _transformed(state, "structure_factor", reported, 4 * state.on_pairs("S(i).S(j)"))


@observable("structure_factor_zz", _has_spins, _has_positions)
def _along_z(state: State, reported: Reported) -> Expectations:
    return _transformed(state, "structure_factor_zz", reported, 4 * state.on_pairs("Sz(i) Sz(j)"))


@observable("structure_factor_xy", _has_spins, _has_positions)
def _in_the_plane(state: State, reported: Reported) -> Expectations:
    pairs = 4 * state.on_pairs("Sx(i) Sx(j)", "Sy(i) Sy(j)")
    return _transformed(state, "structure_factor_xy", reported, pairs)


def _structure_factor_at(state: State, q: np.ndarray) -> np.ndarray:
    waves = np.exp(1j * q @ state.geometry.positions.T)
    pairs = 4 * state.on_pairs("S(i).S(j)")[..., 0, 0]
    return np.einsum("qi,qj,ij->q", waves, waves.conj(), pairs).real / state.sites.count


@observable("binder", _has_spins, _has_positions, _is_one_state)
def _binder(state: State, reported: Reported) -> Expectations:
    wave = np.exp(1j * state.geometry.positions @ reported["binder"]["peak"])
    order = state.basis.matrix((phase, "Sz(i)", [i]) for i, phase in enumerate(wave)).diagonal()
    second, fourth = (abs(state.vectors[:, 0]) ** 2 @ abs(order) ** k for k in (2, 4))
    if second < 1e-12:
        # The peak lies where a conserved S^z leaves nothing to fluctuate.
        return {}
    return {"binder": exactly(1 - fourth / (3 * second**2), grows=True)}


@observable("correlation_ratio", _has_spins, lambda s: s.geometry.steps is not None, _is_one_state)
def _correlation_ratio(state: State, reported: Reported) -> Expectations:
    peak = np.array([reported["correlation_ratio"]["peak"]])
    at_the_peak, *beside = _structure_factor_at(
        state, np.vstack([peak, peak + state.geometry.steps])
    )
    return {"correlation_ratio": exactly(1 - np.mean(beside) / at_the_peak)}


@observable("dimer_correlations", _has_spins, lambda s: bool(s.geometry.bonds), _is_one_state)
def _dimer_correlations(state: State, reported: Reported) -> Expectations:
    bonds, psi = reported["dimer_correlations"]["bonds"], state.vectors[:, 0]
    assert sorted(map(sorted, bonds)) == sorted(map(sorted, state.geometry.bonds))
    moved = np.array([state.basis.matrix([(4, "S(i).S(j)", bond)]) @ psi for bond in bonds])
    own, scale = (moved @ psi.conj()).real, _two_s(state) ** 2
    return {
        "dimer_correlations": exactly(
            (moved.conj() @ moved.T).real - np.outer(own, own), 4 * scale**2
        ),
        "dimer_correlations.dimers": exactly(own, scale, grows=True),
    }


@observable("order", _on("electron"), _has_positions)
def _order(state: State, reported: Reported) -> Expectations:
    wave = np.exp(1j * state.geometry.positions @ reported["order"]["q"]) / state.sites.count
    moment = np.einsum("i,j,ijab->ab", wave, wave.conj(), 4 * state.on_pairs("Sz(i) Sz(j)"))
    return {"order": over_level(moment)}


@observable("spin_squared", _has_spins)
def _spin_squared(state: State, _: Reported) -> Expectations:
    return {"spin_squared": over_level(state.on_pairs("S(i).S(j)").sum(axis=(0, 1)), grows=True)}


@observable("density", _on_sites, _has_densities)
def _density(state: State, _: Reported) -> Expectations:
    found = {"density": over_level(state.on_sites("n(i)"))}
    if state.sites.kind == "electron":
        found["double_occupancy"] = over_level(state.on_sites("n_up(i) n_down(i)").mean(axis=0))
    return found


@observable("density_correlations", _on_sites, _has_densities)
def _density_correlations(state: State, _: Reported) -> Expectations:
    is_unbounded = state.sites.kind == "boson"
    return {"density_correlations": over_level(state.on_pairs("n(i) n(j)"), grows=is_unbounded)}


@observable("connected_density_correlations", _on_sites, _has_densities, _is_one_state)
def _connected_density_correlations(state: State, _: Reported) -> Expectations:
    own, pairs = state.on_sites("n(i)")[:, 0, 0].real, state.on_pairs("n(i) n(j)")[..., 0, 0].real
    return {"connected_density_correlations": exactly(pairs - np.outer(own, own), grows=True)}


@observable("density_structure_factor", _on_sites, _has_densities, _has_positions)
def _density_structure_factor(state: State, reported: Reported) -> Expectations:
    return _transformed(state, "density_structure_factor", reported, state.on_pairs("n(i) n(j)"))


def _hops(state: State) -> np.ndarray:
    hops = {
        "boson": ["bdag(i) b(j)"],
        "fermion": ["cdag(i) c(j)"],
        "electron": ["cdag_up(i) c_up(j)", "cdag_down(i) c_down(j)"],
    }
    return state.on_pairs(*hops[state.sites.kind])


@observable("one_body", _on("boson", "fermion", "electron"))
def _one_body(state: State, _: Reported) -> Expectations:
    return with_imaginary("one_body", _hops(state))


@observable("momentum_distribution", _on("boson", "fermion", "electron"), _has_positions)
def _momentum_distribution(state: State, reported: Reported) -> Expectations:
    return _transformed(state, "momentum_distribution", reported, _hops(state))


def _singlets(state: State) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return <D_a^+ D_b>, and the form factor of each wave."""
    bonds = state.geometry.bonds
    created = {1: "cdag_down(j) cdag_up(i)", -1: "cdag_up(j) cdag_down(i)"}
    removed = {1: "c_up(k) c_down(l)", -1: "c_down(k) c_up(l)"}
    texts = [(s * t / 2, f"{created[s]} {removed[t]}") for s in created for t in removed]
    matrix = hermitian(
        len(bonds), lambda a, b: state.between((c, op, (*bonds[a], *bonds[b])) for c, op in texts)
    )
    forms = {"s": np.ones(len(bonds))}
    if state.geometry.angles:
        forms["d"] = np.cos(2 * np.array(state.geometry.angles))
    return matrix, forms


@observable("pairing", _on("electron"), lambda state: bool(state.geometry.bonds))
def _pairing(state: State, reported: Reported) -> Expectations:
    matrix, forms = _singlets(state)
    listed = [*map(set, state.geometry.bonds)]
    order = [listed.index(set(bond)) for bond in reported["pairing"]["bonds"]]
    found = with_imaginary("pairing", matrix[np.ix_(order, order)])
    for wave, form in forms.items():
        total = np.einsum("i,j,ijab->ab", form, form, matrix)
        found[f"pairing_{wave}"] = over_level(total / state.sites.count, grows=True)
    return found


@observable("pairing_by_distance", _on("electron"), lambda s: s.geometry.distances is not None)
def _pairing_by_distance(state: State, _: Reported) -> Expectations:
    (matrix, forms), distances = _singlets(state), state.geometry.distances.round(6)
    touches = np.array(
        [[i in bond for bond in state.geometry.bonds] for i in range(len(distances))]
    )
    found = {}
    for path, form in {"": forms["d"], ".s_wave": forms["s"]}.items():
        fields = touches * form / np.sqrt(touches.sum(axis=1, keepdims=True))
        pairs = np.einsum("ik,jl,klab->ijab", fields, fields, matrix, optimize=True)
        means = [pairs[distances == each].mean(axis=0) for each in np.unique(distances)]
        found[f"pairing_by_distance{path}"] = over_level(np.array(means))
    return found


@observable("renyi2", _on_sites, _is_one_state)
def _renyi2(state: State, reported: Reported) -> Expectations:
    psi = state.basis.split(state.vectors[:, 0], reported["renyi2"]["region"])
    weights = np.linalg.svdvals(psi) ** 2
    purity = weights @ weights
    entropy = exactly(-math.log(purity), grows=True)._replace(may_be_null=True)
    return {"renyi2": entropy, "renyi2.purity": exactly(purity)}


@observable("fidelity", _on_sites, lambda state: state.reference is not None)
def _fidelity(state: State, _: Reported) -> Expectations:
    overlaps = state.vectors.conj().T @ state.reference
    return {"fidelity": over_level(np.outer(overlaps, overlaps.conj()))}


# SU(2) walkers measure it on other samples than the variance that the run reports.
@observable("v_score", _on_sites, _is_level, lambda state: not state.parts)
def _v_score(state: State, reported: Reported) -> Expectations:
    """An eigenstate has 0, so this holds the definition against the run's own variance."""
    count, energy = state.sites.count, reported["energy"]
    if state.sites.is_fermionic:
        count = int(state.basis.codes[0]).bit_count()
    score = count * energy["variance"] / (energy["mean"] - state.mean_energy) ** 2
    return {"v_score": exactly(score, scale=1e-8, grows=True)}


@observable("lanczos", _on_sites, _is_level)
def _lanczos(state: State, _: Reported) -> Expectations:
    energy = expected.energy(state.energy, state.span)
    return {
        "lanczos": energy,
        # The scale is the variance at a V-score of 1.
        "lanczos.variance": exactly(0.0, state.span**2 / state.sites.count),
        "lanczos.zero_variance": energy._replace(may_be_null=True),
    }


@observable("local_spins", _on("spin"), lambda state: bool(state.parts))
def _local_spins(state: State, _: Reported) -> Expectations:
    return {"local_spins": over_level(np.stack([state.on_sites(f"{a}(i)") for a in "XYZ"], 1))}


@observable("energy_parts", _on("spin"), lambda state: bool(state.parts))
def _energy_parts(state: State, _: Reported) -> Expectations:
    return {name: over_level(state.between(part), state.span) for name, part in state.parts.items()}


@observable("energy_parts", _is_molecule)
def _kinetic_and_potential(molecule: Molecule, _: Reported) -> Expectations:
    kinetic = molecule.kinetic_energy()
    return {
        "kinetic_energy": exactly(kinetic, molecule.span),
        "potential_energy": exactly(molecule.energy - kinetic, molecule.span),
    }


@observable("spin_squared", _is_molecule)
def _singlet(molecule: Molecule, _: Reported) -> Expectations:
    return {"spin_squared": exactly(0.0)}


@observable("dipole", _is_molecule)
def _dipole(molecule: Molecule, _: Reported) -> Expectations:
    return {"dipole": exactly(molecule.dipole(), grows=True)}


@observable("forces", _is_molecule)
def _forces(molecule: Molecule, _: Reported) -> Expectations:
    # In hartree for each bohr: about the most with which a single bond pulls.
    return {"forces": exactly(molecule.forces(), scale=0.1, grows=True)}


@observable("one_body", _is_molecule)
def _density_matrix(molecule: Molecule, _: Reported) -> Expectations:
    matrix = molecule.one_body()
    occupations = np.linalg.eigvalsh(matrix)[::-1]
    return {"one_body": exactly(matrix), "natural_occupations": exactly(occupations, grows=True)}
