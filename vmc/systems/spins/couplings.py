"""Spins one half with any exchange and any fields, on basis states or on SU(2) walkers."""

import itertools
from dataclasses import dataclass

import numpy as np

from vmc.errors import InputError
from vmc.io.couplings import Couplings
from vmc.operators.pauli import PauliSum, Term
from vmc.operators.quaternions import SpinDerivatives
from vmc.spaces.quaternions import QuaternionSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System, spin_space
from vmc.systems.lattices import Bonds
from vmc.systems.sign_rule import best_sign_rule
from vmc.systems.spins.routes import n_leaves

MAX_SU2_SITES = 1024
# A family's couplings are held as dense matrices.
MAX_FAMILY_PAIRS = 2**22


@dataclass(frozen=True, kw_only=True)
class CouplingsSystem(System):
    """A system on basis states."""

    records: list[Couplings]
    ordering_temperature: float
    """Roughly, in the sense of the entropy of |psi|^2."""
    has_many_sectors: bool
    """Whether H conserves more than the space fixes, and so cannot reach the lowest by itself."""
    magnetizations: tuple[float, ...] = ()
    """If the ground state lies at one of several total_sz: those worth a search."""


@dataclass(frozen=True, kw_only=True)
class QuaternionSystem(System):
    """One Hamiltonian, or a family, on SU(2) walkers."""

    space: QuaternionSpace
    hamiltonian: SpinDerivatives
    records: list[Couplings]

    @property
    def physical_space(self) -> SpinSpace:
        """Where observables act."""
        return SpinSpace(self.space.n_sites)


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


def _excitation_scale(record: Couplings) -> float:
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
    names = itertools.chain(
        (
            f"the coupling of {pair.tolist()}"
            for pair in record.pairs[(abs(changes) > tolerance).any(1)]
        ),
        (f"the field on site {site}" for site in np.flatnonzero(record.field[:, :2].any(axis=1))),
    )
    return next(names, None)


def _signs(record: Couplings) -> tuple[np.ndarray, bool]:
    """Return the sign rule, and whether it leaves no positive element off the diagonal."""
    j, n_sites, pulled = record.exchange, record.n_sites, np.flatnonzero(record.field[:, 0])
    along_x = np.abs(j[:, 0, 0]) >= np.abs(j[:, 1, 1])
    # A field along x is a bond to one more site, whose sign is +.
    pairs = np.vstack([record.pairs, np.column_stack([pulled, np.full_like(pulled, n_sites)])])
    weights = np.append(np.where(along_x, j[:, 0, 0], j[:, 1, 1]), record.field[pulled, 0])
    signs, is_positive = np.ones(n_sites + 1), True
    if weights.any():
        signs, is_positive = best_sign_rule(
            n_sites + 1, Bonds(pairs[weights != 0], weights[weights != 0])
        )
    is_plain = along_x.all() and not ((j * (1 - np.eye(3))).any() or record.field[:, 1].any())
    return signs[:-1] * signs[-1], bool(is_positive and is_plain)


def _magnetizations(record: Couplings) -> tuple[float, ...]:
    """Time reversal turns total_sz around and keeps every coupling, so a uniform field decides."""
    values, field = np.arange(record.n_sites + 1) - record.n_sites / 2, record.field[:, 2]
    if (field == field[0]).all():
        values = values[values <= 0] if field[0] > 0 else values[values >= 0]
    return tuple(values.tolist())


def on_basis_states(record: Couplings, total_sz: float | None, one_sector: bool) -> System:
    """Return the system. With `one_sector`, a state of each multiplet is enough."""
    j, n_sites, breach, notes = record.exchange, record.n_sites, _breach(record), list[str]()
    if total_sz is not None and breach:
        raise InputError(f"system.total_sz is not conserved, because of {breach}. Remove the key.")
    is_isotropic = (j == j[:, :1, :1] * np.eye(3)).all() and not record.field.any()
    space = spin_space(n_sites, total_sz, is_isotropic and one_sector, notes)
    if (total_sz := space.total_sz) is None and not breach:
        notes.append("Sector: none is fixed, as conservation does not say which is lowest.")
    hamiltonian, (signs, is_positive) = pauli_sum(record), _signs(record)
    bonds = record.pairs[j[:, :2, :2].any(axis=(1, 2))]
    is_torn = not is_isotropic and not breach and (total_sz is None or len(bonds) < n_sites - 1)
    is_open = total_sz is None and not breach and one_sector and len(bonds) > 0
    return CouplingsSystem(
        description=f"{n_sites} spins with {len(j):,} couplings",
        space=space,
        hamiltonian=hamiltonian,
        exchange_bonds=bonds if len(bonds) or total_sz is None else record.pairs,
        paired_bonds=record.pairs[(j[:, 0, 0] != j[:, 1, 1]) | (j[:, 0, 1] != -j[:, 1, 0])],
        energy_scale=_excitation_scale(record),
        n_connected=len(hamiltonian.flips) * (3 if breach else 2) // 3,
        is_positive=is_positive,
        sign_rule=signs if (signs < 0).any() else None,
        notes=notes,
        records=[record],
        magnetizations=_magnetizations(record) if is_open else (),
        ordering_temperature=float(np.sqrt(_squared_fields(record).mean())),
        has_many_sectors=is_torn,
    )


def on_quaternions(records: list[Couplings]) -> QuaternionSystem:
    """Return one system or a family. Smaller members get spins that nothing couples to."""
    sizes = [record.n_sites for record in records]
    n_sites = max(sizes)
    if n_sites > MAX_SU2_SITES or len(records) * n_sites**2 > MAX_FAMILY_PAIRS:
        raise InputError(
            f"system.walkers: su2 takes up to {MAX_SU2_SITES:,} spins, and a family up to "
            f"{MAX_FAMILY_PAIRS:,} for its systems times its spins squared."
        )
    space = QuaternionSpace(n_sites, len(records))
    exchange, field = map(np.array, zip(*(r.dense(n_sites) for r in records), strict=True))
    family = f"{len(records):,} systems of {min(sizes)} to " if records[1:] else ""
    return QuaternionSystem(
        description=f"{family}{n_sites} spins, on SU(2) walkers",
        space=space,
        hamiltonian=SpinDerivatives(space, exchange, field),
        # A family's energies are scaled to about 1, whatever the number of spins.
        energy_scale=8 / n_sites if records[1:] else _excitation_scale(records[0]),
        n_connected=3 * n_leaves(n_sites).bit_length(),
        records=records,
        labels=[
            {"name": record.name, "axis": "Record", "coordinate": k, "n_sites": record.n_sites}
            for k, record in enumerate(records if records[1:] else ())
        ],
    )
