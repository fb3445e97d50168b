"""Spins on SU(2) walkers: one Hamiltonian, or a family of them."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from vmc.errors import InputError
from vmc.io.couplings import Couplings
from vmc.models.routes import n_leaves
from vmc.operators.quaternions import SpinDerivatives
from vmc.spaces.quaternions import QuaternionSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System
from vmc.systems.spins import exchange

MAX_SU2_SITES = 1024
# A family's couplings are held as dense matrices.
MAX_FAMILY_PAIRS = 2**22


@dataclass(frozen=True, kw_only=True)
class QuaternionSystem(System):
    """Each spin carries a unit quaternion, and spin operators are derivatives."""

    space: QuaternionSpace
    hamiltonian: SpinDerivatives
    records: list[Couplings]

    @property
    def physical_space(self) -> SpinSpace:
        return SpinSpace(self.space.n_sites)

    @property
    def scales(self) -> np.ndarray:
        """The rough size of each system's energy."""
        return np.array([*map(exchange.ground_energy_scale, self.records)])

    def held_out(self, share: float | None) -> np.ndarray:
        """Return flags that are spread evenly over the records, and never on the first."""
        counts = np.floor(np.arange(self.n_systems + 1) * (share or 0) + 1e-9)
        return np.diff(counts) > 0

    def in_basis(self) -> System | None:
        """Return the same Hamiltonian on basis states, with no sector, signs or annealing."""
        if self.n_systems > 1:
            return None
        system = exchange.on_basis_states(self.records[0], None, one_sector=False)
        return dataclasses.replace(system, sign_rule=None, ordering_temperature=0.0)


def on_quaternions(records: list[Couplings]) -> QuaternionSystem:
    """Return one system or a family. Smaller members get spins that nothing couples to."""
    sizes = [record.n_sites for record in records]
    n_sites = max(sizes)
    if n_sites > MAX_SU2_SITES or len(records) * n_sites**2 > MAX_FAMILY_PAIRS:
        raise InputError(
            f"system.walkers: su2 takes up to {MAX_SU2_SITES:,} spins, and a family up to "
            f"{MAX_FAMILY_PAIRS:,} for its systems times its spins squared."
        )
    is_family = len(records) > 1
    space = QuaternionSpace(n_sites, len(records))
    couplings, field = map(np.array, zip(*(r.dense(n_sites) for r in records), strict=True))
    family = f"{len(records):,} systems of {min(sizes)} to " if is_family else ""
    return QuaternionSystem(
        description=f"{family}{n_sites} spins, on SU(2) walkers",
        space=space,
        hamiltonian=SpinDerivatives(space, couplings, field),
        # A family's energies are scaled to about 1, whatever the number of spins.
        energy_scale=8 / n_sites if is_family else exchange.excitation_scale(records[0]),
        n_connected=3 * n_leaves(n_sites).bit_length(),
        records=records,
        labels=[
            {"name": record.name, "axis": "Record", "coordinate": k, "n_sites": record.n_sites}
            for k, record in enumerate(records if is_family else ())
        ],
    )
