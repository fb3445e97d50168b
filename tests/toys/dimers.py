"""A toy system: pairs of spins that do not feel one another."""

from vmc.config.fields import Count, Positive
from vmc.kinds.systems.base import SystemKind
from vmc.operators.pauli import PauliSum
from vmc.spaces.spins import SpinSpace
from vmc.systems.spins.system import SpinSystem


class DimersKind(SystemKind):
    """H = sum over pairs of sigma^z sigma^z - h sum sigma^x."""

    n_pairs: Count
    h: Positive = 1.0

    def build(self, contents, sources):
        n_sites = 2 * self.n_pairs
        bonds = [(1.0, "zz", (site, site + 1)) for site in range(0, n_sites, 2)]
        fields = [(-self.h, "x", (site,)) for site in range(n_sites)]
        return SpinSystem(
            description=f"{self.n_pairs} dimers",
            space=SpinSpace(n_sites),
            hamiltonian=PauliSum(n_sites, bonds + fields),
            energy_scale=1 + self.h,
            n_connected=n_sites,
            is_positive=True,
        )
