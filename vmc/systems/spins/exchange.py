"""Spins one half with any exchange and any fields, on basis states."""

import dataclasses

import numpy as np

from vmc.errors import InputError
from vmc.io.couplings import Couplings
from vmc.operators.pauli import PauliSum, Term
from vmc.operators.sites import Sites
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import OpenCharge
from vmc.systems.geometry import recognised
from vmc.systems.lattices import Bonds, Lattice
from vmc.systems.sign_rule import best_sign_rule
from vmc.systems.spins.derivation import spin_system
from vmc.systems.spins.recognition import graph_of
from vmc.systems.spins.system import SpinSystem
from vmc.systems.terms.assembling import space_of


def pauli_sum(record: Couplings) -> PauliSum:
    """Return the Hamiltonian in Pauli matrices."""
    pairs = record.pairs.tolist()
    terms: list[Term] = [
        (record.exchange[k, a, b] / 4, "xyz"[a] + "xyz"[b], pairs[k])
        for k, a, b in np.argwhere(record.exchange).tolist()
    ]
    terms += [
        (record.field[i, a] / 2, "xyz"[a], [i]) for i, a in np.argwhere(record.field).tolist()
    ]
    return PauliSum(record.n_sites, terms)


def _squared_fields(record: Couplings) -> np.ndarray:
    """Return the mean square of the field on each site, in Pauli matrices, among random spins."""
    squares = (record.exchange**2).sum(axis=(1, 2)).repeat(2) / 16
    return np.bincount(record.pairs.ravel(), squares, record.n_sites) + (record.field**2).sum(1) / 4


def ground_energy_scale(record: Couplings) -> float:
    """Return a rough size of the ground state's energy."""
    return float(np.sqrt(_squared_fields(record)).sum())


def excitation_scale(record: Couplings) -> float:
    """Return the cost of a flip; or less for so few spins that the whole spectrum bounds a step."""
    return min(
        2.3 * float(np.sqrt(_squared_fields(record).max())), 0.15 * ground_energy_scale(record)
    )


def _breach(record: Couplings) -> str | None:
    """Return the first term that changes the magnetisation, if any does."""
    j, tolerance = record.exchange, 1e-12 * np.abs(record.exchange).max(initial=0)
    changes = np.column_stack(
        [j[:, 0, 0] - j[:, 1, 1], j[:, 0, 1] + j[:, 1, 0], j[:, :2, 2], j[:, 2, :2]]
    )
    if len(pairs := record.pairs[(abs(changes) > tolerance).any(axis=1)]):
        return f"the coupling of {pairs[0].tolist()}"
    sites = np.flatnonzero(record.field[:, :2].any(axis=1))
    return f"the field on site {sites[0]}" if len(sites) else None


def _signs(record: Couplings) -> tuple[np.ndarray, bool]:
    """Return the sign rule, and whether it leaves no positive element off the diagonal."""
    j, n_sites, pulled = record.exchange, record.n_sites, np.flatnonzero(record.field[:, 0])
    along_x = np.abs(j[:, 0, 0]) >= np.abs(j[:, 1, 1])
    # A field along x is a bond to one more site, whose sign is +.
    pairs = np.vstack([record.pairs, np.column_stack([pulled, np.full_like(pulled, n_sites)])])
    weights = np.append(np.where(along_x, j[:, 0, 0], j[:, 1, 1]), record.field[pulled, 0])
    bonds = Bonds(pairs[weights != 0], weights[weights != 0])
    signs, is_positive = best_sign_rule(n_sites + 1, bonds)
    is_plain = along_x.all() and not ((j * (1 - np.eye(3))).any() or record.field[:, 1].any())
    return signs[:-1] * signs[-1], bool(is_positive and is_plain)


def _magnetizations(record: Couplings) -> tuple[float, ...]:
    """Time reversal turns total_sz around and keeps every coupling, so a uniform field decides."""
    values, field = np.arange(record.n_sites + 1) - record.n_sites / 2, record.field[:, 2]
    if (field == field[0]).all():
        values = values[values <= 0] if field[0] > 0 else values[values >= 0]
    return tuple(values.tolist())


def _is_isotropic(record: Couplings) -> bool:
    j = record.exchange
    return bool((j == j[:, :1, :1] * np.eye(3)).all() and not record.field.any())


def on_basis_states(record: Couplings, total_sz: float | None, one_sector: bool) -> SpinSystem:
    """Return the system. With `one_sector`, a state of each multiplet is enough."""
    j, n_sites, breach, notes = record.exchange, record.n_sites, _breach(record), list[str]()
    if total_sz is not None and breach:
        raise InputError(f"system.total_sz is not conserved, because of {breach}. Remove the key.")
    is_isotropic = _is_isotropic(record)
    if total_sz is None and is_isotropic and one_sector:
        total_sz = n_sites % 2 / 2
        notes.append(f"Sector: total_sz = {total_sz:g}, which holds a state of every multiplet.")
    if total_sz is None and not breach:
        notes.append("Sector: none is fixed, as conservation does not say which is lowest.")
    hamiltonian, (signs, is_positive) = pauli_sum(record), _signs(record)
    bonds = record.pairs[j[:, :2, :2].any(axis=(1, 2))]
    is_torn = not is_isotropic and not breach and (total_sz is None or len(bonds) < n_sites - 1)
    is_open = total_sz is None and not breach and one_sector and len(bonds) > 0
    system = SpinSystem(
        description=f"{n_sites} spins with {len(j):,} couplings",
        space=space_of(Sites("spin", n_sites), total_sz=total_sz),
        hamiltonian=hamiltonian,
        exchange_bonds=bonds if len(bonds) or total_sz is None else record.pairs,
        paired_bonds=record.pairs[(j[:, 0, 0] != j[:, 1, 1]) | (j[:, 0, 1] != -j[:, 1, 0])],
        energy_scale=excitation_scale(record),
        n_connected=len(hamiltonian.rows.changes.sites) * (3 if breach else 2) // 3,
        is_positive=is_positive,
        sign_rule=signs if (signs < 0).any() else None,
        notes=notes,
        records=[record],
        open_charge=OpenCharge("total_sz", _magnetizations(record)) if is_open else None,
        ordering_temperature=float(np.sqrt(_squared_fields(record).mean())),
        has_many_sectors=is_torn,
    )
    return _as_a_lattice_model(system, record, one_sector)


def _as_a_lattice_model(system: SpinSystem, record: Couplings, one_sector: bool) -> SpinSystem:
    """Give a regular model the graph and the scales that it has when it is typed on a lattice."""
    j, field, n_sites = record.exchange, record.field, record.n_sites
    if not len(j) or np.ptp(field, axis=0).any():
        return system
    is_ising = field[0, 0] and not ((j * (1 - np.diag([0, 0, 1]))).any() or field[:, 1:].any())
    is_plain = is_ising or _is_isotropic(record)
    weights = j[:, 2, 2] if is_plain else (j**2).sum(axis=(1, 2))
    graph = graph_of(n_sites, Bonds(record.pairs, weights))
    if not (is_plain or isinstance(graph, Lattice)):
        return system
    assert isinstance(system.space, SpinSpace)
    derived = spin_system("", system.hamiltonian, system.space, graph, one_sector=one_sector)
    names = "graph", "has_spin_flip", "energy_scale", "ordering_temperature"
    facts = {name: getattr(derived, name) for name in names}
    return dataclasses.replace(system, understood=recognised(graph), **facts)
