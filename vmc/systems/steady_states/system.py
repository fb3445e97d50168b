"""Open spin systems: the steady state of a Lindblad equation."""

import functools
import hashlib
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vmc.errors import InputError
from vmc.operators.conversion import UsersOperator
from vmc.operators.lindblad import lindbladian, on_rows, on_spins
from vmc.operators.pauli import PauliSum, Term, pauli_strings
from vmc.operators.terms import Terms
from vmc.spaces.groups import Group
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System
from vmc.systems.space_group import group_of
from vmc.systems.steady_states import relaxation, uniqueness

SEVERAL_STEADY_STATES = (
    "system.dissipation leaves more than one steady state, so the result would depend on the "
    "seed. Set decay or pump above 0."
)
_JUMPS: dict[str, list[tuple[complex, str]]] = {
    "decay": [(0.5, "x"), (-0.5j, "y")],
    "pump": [(0.5, "x"), (0.5j, "y")],
    "dephasing": [(1.0, "z")],
}


@dataclass(frozen=True, kw_only=True)
class OpenSystem(System):
    """The space is that of a density matrix's row and column. The Hamiltonian acts on the row."""

    is_density_matrix: ClassVar = True

    lindbladian: Terms
    relaxation_rate: float
    """The mean rate of the jumps on a site."""
    jumps: list[list[Term]]
    closed: System
    has_own_jumps: bool
    """Whether the user gave some, which need not keep the symmetries of the sites."""

    @functools.cached_property
    def slowest_rate(self) -> float:
        """The rate at which the last deviation from the steady state decays."""
        if (n_sites := self.physical_space.size) <= relaxation.MOST_SITES_TO_SOLVE:
            return relaxation.slowest_rate(self.lindbladian)
        return relaxation.likely_slowest_rate(self.jumps, n_sites, self.closed.energy_scale)

    @functools.cached_property
    def is_unique(self) -> bool | None:
        """Whether there is only one steady state; None if that is not known."""
        n_sites = self.physical_space.size
        hamiltonian = pauli_strings(on_spins(self.closed.hamiltonian, n_sites))
        by_rule = uniqueness.is_unique(hamiltonian, self.jumps, n_sites)
        is_open = by_rule is None and n_sites <= relaxation.MOST_SITES_TO_SOLVE
        return self.slowest_rate > 0 if is_open else by_rule

    @property
    def physical_space(self) -> SpinSpace:
        return SpinSpace(self.space.size // 2)

    @property
    def operator(self) -> Terms:
        return self.lindbladian

    def group(self, level: str) -> Group:
        """Return permutations of row and column alike, which keep a unique steady state."""
        closed = self.closed
        if self.has_own_jumps or closed.graph is None or closed.gauge is not None:
            raise InputError(
                'model.symmetry must be "none": these operators have no known symmetry.'
            )
        found = group_of(closed.graph, closed.keeps, level == "full")
        rows = found.group.permutations[: None if level == "full" else len(found.torus)]
        return Group.of_sites(np.hstack([rows, rows + rows.shape[1]]))


def open_system(
    closed: System, decay: float, pump: float, dephasing: float, given: UsersOperator
) -> System:
    """Return a spin system with these rates on every site, and with a user's own jumps."""
    n_sites = closed.space.size
    if closed.space != SpinSpace(n_sites):
        raise InputError("system.dissipation is for spins one half without a fixed sector.")
    jumps: list[list[Term]] = [
        [(math.sqrt(rate) * weight, letter, (site,)) for weight, letter in parts]
        for rate, parts in zip((decay, pump, dephasing), _JUMPS.values(), strict=True)
        for site in range(n_sites * bool(rate))
    ]
    given = given if isinstance(given, list | tuple) else [given]
    try:
        hamiltonian = on_spins(closed.hamiltonian, n_sites)
        given = [pauli_strings(on_spins(jump, n_sites)) for jump in given]
    except InputError as error:
        raise InputError(f"system.dissipation: {error}") from None
    if not (jumps := jumps + given):
        raise InputError(SEVERAL_STEADY_STATES)
    operator = lindbladian(hamiltonian, [PauliSum(n_sites, jump) for jump in jumps])
    on_site = relaxation.rates_on_sites(jumps, n_sites)
    bonds = closed.exchange_bonds
    return OpenSystem(
        description=f"Steady state under {len(jumps)} jumps: {closed.description}",
        space=SpinSpace(2 * n_sites),
        hamiltonian=on_rows(closed.hamiltonian, n_sites),
        exchange_bonds=np.vstack([bonds, bonds + n_sites]),
        # The cost is a squared rate.
        energy_scale=(closed.energy_scale + on_site.max()) ** 2,
        n_connected=len(operator.rows.changes.sites),
        graph=closed.graph,
        understood=closed.understood,
        placed=closed.placed,
        parameters=closed.parameters,
        relaxation_rate=float(on_site.mean()),
        jumps=jumps,
        closed=closed,
        has_own_jumps=bool(given),
        lindbladian=operator,
        notes=closed.notes,
        digest=closed.digest + hashlib.sha256(repr(given).encode()).hexdigest(),
    )
