"""From a `[measure]` table to estimators. What cannot be measured is refused before training."""

import dataclasses
import math
from typing import Any, get_args

import jax
import numpy as np

from vmc.config import schema
from vmc.config.inputs import Inputs
from vmc.config.measure_table import Measure, Observable
from vmc.errors import InputError, suggest
from vmc.io.factories import call_factory
from vmc.measure import observables
from vmc.measure.entanglement import Renyi2
from vmc.measure.final import Measurements
from vmc.measure.passes import Estimator
from vmc.operators.connected import ConnectedOperator
from vmc.operators.conversion import as_pauli_sum
from vmc.operators.lindblad import on_rows
from vmc.operators.pauli import PauliSum
from vmc.spaces.base import Continuum, probe_states
from vmc.spaces.foreign import netket_hilbert
from vmc.spaces.quaternions import QuaternionSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System
from vmc.systems.lattices import Lattice
from vmc.systems.recipe import Recipe, on_request
from vmc.systems.steady_states.system import OpenSystem
from vmc.wavefunction.amplitudes import spin_state

MAX_SITES_FOR_PAIRS = 2048
_MOST_SAMPLES_FOR_A_TARGET = 2**26
# In squared local excitations for each site: above it, a state does not pass for converged anyway.
_SUSPECT_VARIANCE = 2e-3
# A sample of the check takes the local energy of each connected configuration.
_MOST_CONNECTED_TO_CHECK, _LOCAL_ENERGIES_IN_A_CHECK = 100, 2**14
_FOR_SPINS = ("magnetization", "correlations", "structure_factor")
_RESERVED = {
    *get_args(Observable),
    "energy",
    "gaps",
    "overlaps",
    "double_occupancy",
    "kinetic_energy",
    "potential_energy",
    "exchange_energy",
    "field_energy",
    "casimir_energy",
} | {f"magnetization_{a}" for a in "xyz"}


def with_defaults(given: Measure, recipe: Recipe, batch_size: int, n_steps: float) -> Measure:
    """Return a complete table. By default, it takes about a tenth of the run's samples."""
    system, batches = recipe.system, min(max(math.ceil(n_steps / 10), 16), 128)
    usual_names, usual = recipe.usual_measurement(batch_size * batches)
    names = usual_names if given.observables is None else given.observables
    implied = ["renyi2"] * (given.region is not None) + ["fidelity"] * bool(given.fidelity_with)
    table: Any = given.model_copy(update={"observables": list(dict.fromkeys([*names, *implied]))})
    if "lanczos" in table.observables:
        # Each sample needs the local energy at all its connected configurations.
        count = 8 * (table.n_samples or usual) // max(system.n_connected, 8)
        table = table.filled(lanczos_samples=max(count, 16 * batch_size))
    if "renyi2" in table.observables:
        table = table.filled(region=list(range(system.physical_space.size // 2)))
    return table.filled(n_samples=_MOST_SAMPLES_FOR_A_TARGET if table.target_error else usual)


def build(table: Any, recipe: Recipe, sampler: Any) -> Measurements:
    """Return what a complete table asks for."""
    system, inputs, special = recipe.system, recipe.inputs, recipe.estimators()
    names, space = table.observables, system.physical_space
    if (basis := recipe.in_basis()) is not None and ({*names} - {*special} or table.operators):
        return _split_between(table, recipe, basis, sampler)
    possible = [*special, *_general_observables(system)]
    for name in (name for name in names if name not in possible):
        purpose = "spins one half" if name in _FOR_SPINS else "other systems"
        purpose = "wave functions" if isinstance(system, OpenSystem) else purpose
        raise InputError(
            f"measure.observables: {name} is for {purpose}. Choose from {', '.join(possible)}, "
            "or use measure.operators."
        )
    estimators: list[Estimator] = [special[name] for name in names if name in special]
    names = [name for name in names if name not in special]
    if "magnetization" in names:
        estimators.append(observables.Magnetization(space.size))
    if {"correlations", "structure_factor"} & {*names}:
        estimators.append(_correlations(names, system))
    if "renyi2" in names:
        estimators.append(_renyi2(table.region, space.size, sampler))
    if "v_score" in names:
        estimators.append(v_score(system))
    for name, factory in (table.operators or {}).items():
        estimators.append(_expectation(name, factory, system, inputs))
    known = {"energy", *(name for estimator in estimators for name in estimator.names)}
    for name in (table.target_error or {}).keys() - known:
        raise InputError(f"measure.target_error: '{name}' is not measured. {suggest(name, known)}")
    is_checkable = "lanczos" in possible and 0 < system.n_connected <= _MOST_CONNECTED_TO_CHECK
    return Measurements(
        system.hamiltonian,
        system.space,
        tuple(estimators),
        table.n_samples,
        table.target_error or {},
        table.lanczos_samples if "lanczos" in names else None,
        _reference(inputs.reference, system) if "fidelity" in names else None,
        _SUSPECT_VARIANCE * system.space.size * system.energy_scale**2 * is_checkable,
        max(1, _LOCAL_ENERGIES_IN_A_CHECK // max(system.n_connected, 1)),
    )


def _split_between(table: Any, recipe: Recipe, basis: Recipe, sampler: Any) -> Measurements:
    """Measure the recipe's own observables on its walkers, and the rest on basis states."""
    own = [name for name in table.observables if name in recipe.estimators()]
    rest = [name for name in table.observables if name not in own]
    known = {"energy", *(n for name in own for n in recipe.estimators()[name].names)}
    targets = [
        {k: v for k, v in (table.target_error or {}).items() if (k in known) == side}
        for side in (True, False)
    ]
    given = schema.Sampler(
        n_samples=sampler.n_samples, n_chains=sampler.n_chains, n_replicas=sampler.n_replicas
    )
    chains = basis.sampler_table(given, schema.Model(), None)
    inner = build(
        table.model_copy(update={"observables": rest, "target_error": targets[1]}), basis, chains
    )
    outer = table.model_copy(
        update={"observables": own, "target_error": targets[0], "operators": None}
    )
    return dataclasses.replace(
        build(outer, recipe, sampler), in_basis=(inner, basis.sampler(chains))
    )


def _general_observables(system: System) -> list[str]:
    space = system.physical_space if isinstance(system, OpenSystem) else system.space
    names = [*_FOR_SPINS] if isinstance(space, SpinSpace) else []
    if isinstance(system, OpenSystem):
        return names
    names += ["fidelity"] * (system.n_systems == 1)
    if isinstance(space, Continuum):
        return names
    # Exchanging a region of fermions would need signs that the estimator lacks.
    return [*names, "v_score", "lanczos", *["renyi2"] * (_n_fermions(space) is None)]


def _n_fermions(space: Any) -> int | None:
    space = getattr(space, "hilbert", space)
    return (space.n_fermions or 0) if hasattr(space, "n_fermions") else None


def _correlations(names: list[str], system: System) -> Estimator:
    n_sites, lattice = system.physical_space.size, system.graph
    if n_sites > MAX_SITES_FOR_PAIRS:
        raise InputError(
            f"measure.observables: all pairs are limited to {MAX_SITES_FOR_PAIRS:,} sites."
        )
    wanted = tuple(name for name in ("correlations", "structure_factor") if name in names)
    if "structure_factor" not in names:
        return observables.Correlations(n_sites, wanted)
    if not isinstance(lattice, Lattice):
        raise InputError(
            "measure.observables: structure_factor needs a regular lattice. Use correlations."
        )
    return observables.Correlations(n_sites, wanted, lattice.positions, lattice.momenta)


def _renyi2(region: list[int], n_sites: int, sampler: Any) -> Estimator:
    for site in region:
        if not 0 <= site < n_sites:
            raise InputError(
                f"measure.region: there is no site {site}. They go from 0 to {n_sites - 1}."
            )
    if not region or len(set(region)) < len(region):
        raise InputError("measure.region must list at least one site, and none twice.")
    if (sampler.n_chains or 0) < 2:
        raise InputError(
            "measure.observables: renyi2 needs a metropolis sampler with 2 chains or more."
        )
    return Renyi2(tuple(region))


def v_score(system: System) -> observables.VScore:
    """Return the estimator, which counts fermions where there are any, and otherwise sites."""
    return observables.VScore(_n_fermions(system.space) or system.space.size, _mean_energy(system))


def _mean_energy(system: System) -> float:
    """Return the mean of the spectrum: for spins, over all sectors, as in VarBench."""
    hamiltonian, space = system.hamiltonian, system.space
    if isinstance(hamiltonian, PauliSum):
        return float(
            np.real(sum(weight for weight, letters, _ in hamiltonian.terms if not letters))
        )
    states = space.all_states() if space.n_states <= 2**16 else probe_states(space, 2**14)
    connections, total = jax.jit(hamiltonian.connections), 0.0
    for chunk in np.array_split(np.asarray(states), -(-len(states) // 512)):
        x, others, elements = map(np.asarray, connections(chunk))
        total += elements[(others == x[:, None]).all(axis=2)].real.sum()
    return float(total / len(states))


def _expectation(name: str, factory: str, system: System, inputs: Inputs) -> Estimator:
    key, space = f"measure.operators.{name}", system.physical_space
    if name in _RESERVED:
        raise InputError(f"{key}: that name belongs to a built-in result. Choose another.")
    try:
        operator = call_factory(factory, inputs.sources[factory], {}, on_request(system))
        is_hermitian = bool(getattr(operator, "is_hermitian", False))
        if isinstance(system, OpenSystem):
            return observables.Expectation((name,), on_rows(operator, space.size), is_hermitian)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if isinstance(operator, PauliSum):
        fits = isinstance(space, SpinSpace) and operator.n_sites == space.size
    elif hasattr(operator, "local_values") or isinstance(space, Continuum):
        fits = hasattr(operator, "local_values")
    else:
        fits = hasattr(operator, "get_conn_padded") and _levels(operator.hilbert) == _levels(
            netket_hilbert(space)
        )
        operator = fits and (as_pauli_sum(operator) or ConnectedOperator(operator))
    if not fits:
        raise InputError(
            f"{key} must return an object with `local_values`, or a vmc.PauliSum or a discrete "
            f"NetKet operator on the system's {space.size} sites. Give the function a parameter "
            "`hilbert` to get that space."
        )
    return observables.Expectation((name,), operator, is_hermitian)


def _levels(hilbert: Any) -> list[list[float]]:
    return [list(hilbert.states_at_index(site)) for site in range(hilbert.size)]


def _reference(state: Any, system: System) -> Any:
    if state is None:
        raise InputError("measure.observables: fidelity needs measure.fidelity_with, another run.")
    space, psi = state._chains.sampler.space, state._psi
    if isinstance(space, QuaternionSpace):
        space, psi = spin_state(psi, space, state.sample()[0])
    if space != system.space:
        raise InputError(
            f"measure.fidelity_with: that run is on {space}, this one on {system.space}."
        )
    return psi
