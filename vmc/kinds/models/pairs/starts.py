"""The pairs that a pair product starts from: those of mean fields, and random ones."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.sparse.csgraph import shortest_path

from vmc.kinds.known_states import SOFTENING
from vmc.kinds.models.pairs.exchanges import antiferromagnetic_signs, exchange_matrix
from vmc.models.pairs.model import PairStart
from vmc.models.pairs.pairing import Pairing
from vmc.systems.base import System
from vmc.systems.fermions.starts import Quadratic
from vmc.systems.fermions.stripes import Stripes, likely_stripes
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.lattices import Lattice

RANDOM = "random"
# Of the largest pair. Without it, the projection on most sectors would vanish.
_NOISE = 0.03
# The gap of a mean field of pairs, in units of its hopping.
_GAP_OF_SPINS, _GAP_OF_FERMIONS = 0.5, 0.15
# At a node of the gap, a pair below the Fermi level would be infinite, and of no definite sign.
_SOFTENING, _GAP_AT_A_NODE = 0.1, 1e-4


def _d_wave(angles: np.ndarray) -> np.ndarray:
    return np.cos(2 * angles)


def _bcs_pairs(fields: np.ndarray, gap: np.ndarray, count: int) -> np.ndarray:
    """Return f for each spin's field [2, sites, sites], with about `count` electrons of each."""
    size, levels = len(gap), np.linalg.eigvalsh(fields)
    fermi_levels = levels[:, max(count - 1, 0) : count + 1].mean(axis=1)
    down, up = fields - fermi_levels[:, None, None] * np.eye(size)
    gap = gap + _GAP_AT_A_NODE * np.abs(gap).max() * np.eye(size)
    _, modes = np.linalg.eigh(np.block([[down, gap], [gap.conj().T, -up.T]]))
    particles, holes = np.split(modes[:, :size], 2)
    left, weights, right = np.linalg.svd(holes)
    return particles @ (right.conj().T / np.hypot(weights, _SOFTENING)) @ left.conj().T


class PairStarts:
    """The starts of one system's pairs.

    Args:
        is_antiperiodic: Whether a mean field of spins changes its sign across the first boundary.
    """

    def __init__(self, system: System, pairing: Pairing, is_antiperiodic: bool) -> None:
        self._system, self.pairing, self._is_antiperiodic = system, pairing, is_antiperiodic

    @property
    def names(self) -> list[str]:
        """The values of `model.start`, the likeliest first."""
        return [*self._mean_fields, RANDOM]

    @cached_property
    def ordered(self) -> dict[str, Stripes]:
        """Neel order and stripes, by their names. Training keeps the period of each."""
        counts, lattice = self.pairing.fermions.counts, self._system.graph
        if self._parts is None or counts[1:] != counts[:1]:
            return {}
        return {
            each.name: each for each in likely_stripes(self.pairing.fermions, self._parts, lattice)
        }

    def named(self, name: str) -> PairStart:
        """Return a start, whose largest pairs are about 1."""
        tying = self.pairing.tying
        if name == RANDOM:
            return PairStart(np.zeros(tying.n_parameters), self._envelope)
        pairs = tying.nearest(self._mean_fields[name]())
        # Orbitals that a sublattice cannot hold leave only the noise.
        return PairStart(pairs / (np.abs(pairs).max() or 1), _NOISE * np.sqrt(self._envelope))

    def of_configuration(self, x: np.ndarray) -> PairStart:
        """Return pairs that give one basis state, but for noise that keeps psi from 0 elsewhere."""
        pairing, tying = self.pairing, self.pairing.tying
        modes = np.concatenate([x < 0, x > 0]) if pairing.is_of_spins else x > 0
        orbitals = np.eye(pairing.n_sites)[:, np.flatnonzero(modes) % pairing.n_sites]
        pairs = tying.nearest(self._of_orbitals(orbitals))
        return PairStart(pairs, np.full(len(pairs), SOFTENING / 4 / pairing.n_sites))

    @cached_property
    def _mean_fields(self) -> dict[str, Callable[[], np.ndarray]]:
        found: dict[str, Callable[[], np.ndarray]] = {}
        counts, lattice = self.pairing.fermions.counts, self._system.graph
        if counts[1:] == counts[:1] and self._system.exchange_bonds.size:
            if isinstance(lattice, Lattice) and lattice.positions.shape[1] > 1:
                found["d_wave"] = partial(self._paired, _d_wave)
            for name, stripes in self.ordered.items():
                found[name] = partial(self._paired, _d_wave, stripes)
            found["s_wave"] = partial(self._paired, None)
        if isinstance(self._system, FermionSystem):
            distinct = {each.tobytes(): each for each in self._system.orbitals()[:, 0]}
            for number, orbitals in enumerate(distinct.values(), 1):
                found[f"orbitals_{number}"] = partial(self._of_orbitals, orbitals)
        return found

    @property
    def _parts(self) -> Quadratic | None:
        return self._system.quadratic if isinstance(self._system, FermionSystem) else None

    @cached_property
    def _hopping(self) -> np.ndarray:
        """The first species' hops between sites. For spins, -1 on the strongest exchanges."""
        if self._parts is None:
            return -1.0 * (np.abs(self._elements) > 0.99)
        return self._parts.hopping[0] * (1 - np.eye(self.pairing.n_sites))

    @cached_property
    def _elements(self) -> np.ndarray:
        return exchange_matrix(self._system, self.pairing.n_sites)

    @cached_property
    def _envelope(self) -> np.ndarray:
        """The spread of each random pair: 1 / d^2, for sites that are d bonds apart."""
        pairing, links = self.pairing, np.zeros((self.pairing.n_sites,) * 2)
        links[*self._system.exchange_bonds.T] = 1
        lengths = np.where(self._hopping != 0, 1, 2 * links)
        distances = np.minimum(shortest_path(lengths, directed=False), pairing.n_sites)
        spreads = np.pad(np.maximum(distances, 1) ** -2, (0, 1), constant_values=0.5)
        n_modes = pairing.fermions.size if pairing.form == "general" else pairing.n_sites
        rows, columns = (
            np.where(modes < n_modes, modes % pairing.n_sites, -1)
            for modes in map(np.arange, pairing.tying.signs.shape)
        )
        return pairing.tying.nearest(pairing.tying.signs * spreads[np.ix_(rows, columns)])

    def _paired(
        self,
        shape_of_the_gap: Callable[[np.ndarray], np.ndarray] | None,
        stripes: Stripes | None = None,
    ) -> np.ndarray:
        """Return the pairs of a BCS state, whose gap is on the bonds by their angle, or on site."""
        hopping, pairing, lattice = self._hopping.copy(), self.pairing, self._system.graph
        size, bonds, unit = len(hopping), np.argwhere(hopping), np.abs(hopping).max() or 1
        gap = unit * np.eye(size)
        if isinstance(lattice, Lattice) and len(bonds):
            ways = lattice.paths(bonds).displacements
            jumps = ways - np.diff(lattice.positions[bonds], axis=1)[:, 0]
            n_crossings = np.rint(lattice.torus.shares(lattice.cell.in_cells(jumps)))[:, 0]
            hopping[*bonds.T] *= (-1) ** (n_crossings * self._is_antiperiodic)
            if shape_of_the_gap is not None:
                gap = np.zeros_like(hopping)
                gap[*bonds.T] = hopping[*bonds.T] * shape_of_the_gap(np.arctan2(*ways.T[1::-1]))
        gap = (gap + gap.T) / 2 * (_GAP_OF_SPINS if pairing.is_of_spins else _GAP_OF_FERMIONS)
        fields = np.array([hopping, hopping])
        if (parts := self._parts) is not None:
            fields = stripes.fock(pairing.fermions, parts) if stripes else parts.hopping
        f = _bcs_pairs(fields, gap, pairing.fermions.counts[0])
        if (gauge := self._system.gauge) is not None and not pairing.is_of_spins:
            f = f * np.outer(gauge[:size], gauge[:size])
        if pairing.is_of_spins and pairing.form != "singlet":
            f *= antiferromagnetic_signs(self._elements)[:, None]
        return self._in_its_form(f)

    def _of_orbitals(self, orbitals: np.ndarray) -> np.ndarray:
        """Return pairs that give the determinant of orbitals [sites, fermions]."""
        pairing, gauge = self.pairing, self._system.gauge
        if gauge is not None:
            orbitals = orbitals * gauge[: pairing.n_sites, None]
        counts = pairing.fermions.counts
        if len(counts) == 1:
            first, second = orbitals[:, : counts[0] // 2 * 2 : 2], orbitals[:, 1::2]
            upper = np.hstack([first @ second.T, orbitals[:, 2 * second.shape[1] :]])
            upper = np.pad(upper, ((0, pairing.n_unpaired), (0, 0)))
            return upper - upper.T
        (down, up), n_pairs = np.hsplit(orbitals, counts[:1]), min(counts)
        # Turned to overlap the most, the two species' orbitals make pairs that are nearly singlets.
        left, _, right = np.linalg.svd(down.conj().T @ up)
        down, up = down @ left, up @ right.conj().T
        f = np.hstack([down[:, :n_pairs] @ up[:, :n_pairs].T, down[:, n_pairs:]])
        return self._in_its_form(np.vstack([f, up[:, n_pairs:].T]) if counts[1] > n_pairs else f)

    def _in_its_form(self, f: np.ndarray) -> np.ndarray:
        """Return X in place of f, where that is what the parameters give."""
        if self.pairing.form != "general":
            return f
        skew, n_modes = np.array(self.pairing.as_skew(f)), self.pairing.fermions.size
        first, second = skew[:, n_modes:-1:2], skew[:, n_modes + 1 :: 2]
        # Orbitals without a partner of the other spin pair with each other.
        skew += first @ second.T - second @ first.T
        kept = [*range(n_modes), *[len(skew) - 1] * self.pairing.n_unpaired]
        return skew[np.ix_(kept, kept)]
