"""Electrons in real space, around fixed nuclei."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from vmc.spaces import fragments
from vmc.spaces.base import Continuum

# Angular momenta in each period of the table of elements.
_PERIODS = ((0,), (0, 1), (0, 1), (0, 2, 1), (0, 2, 1), (0, 3, 2, 1))
_KRYPTON = 36
# It orders the orbitals of one period, by their angular momentum.
_SHIELDING = (1.0, 0.9, 0.95, 0.8)
_SHARPNESS_OF_A_CORE = 1.5
_WAVE_NUMBER = 1000.0


class AtomicOrbital(NamedTuple):
    """An orbital of a free atom, with its exponent by Slater's rules."""

    atom: int
    period: int
    angular_momentum: int
    component: int
    exponent: float
    is_core: bool

    @property
    def shell(self) -> int:
        """The principal quantum number."""
        return self.period - max(self.angular_momentum - 1, 0)

    @property
    def depth(self) -> float:
        """Orders the orbitals of all atoms by how strongly they bind."""
        return self.exponent * _SHIELDING[self.angular_momentum]


def _orbitals_of(atom: int, charge: int) -> list[AtomicOrbital]:
    found, screening, last, inner = [], 0.0, 0, 0
    for period, momenta in enumerate(_PERIODS[: 5 + (charge > _KRYPTON)], 1):
        room = sum(4 * momentum + 2 for momentum in momenta)
        held = int(np.clip(charge - inner, 1, room))
        exponent = max(charge - screening + 0.15 * last - 0.35 * (held - 1), 1) / period
        found += [
            AtomicOrbital(atom, period, momentum, m, exponent, charge > inner + room)
            for momentum in momenta
            for m in range(2 * momentum + 1)
        ]
        screening, last, inner = screening + room, room, inner + room
    return found


def _radius(charge: int) -> float:
    """Return where the density of an atom's outermost shell peaks."""
    outermost = next(o for o in _orbitals_of(0, charge) if not o.is_core)
    return outermost.period / outermost.exponent


def distances(vectors: Array) -> Array:
    """Return the lengths along the last axis."""
    return jnp.sqrt((vectors**2).sum(axis=-1))


def scrambled(positions: Array, count: int) -> Array:
    """Return so many numbers from 0 to 1, as good as random, for positions [..., coordinates].

    They are the phases of very short waves, which no density of electrons can follow. So they need
    no key, and a rank count that changes a walker by rounding changes them by little more.
    """
    waves = _WAVE_NUMBER * np.random.default_rng(0).normal(size=(positions.shape[-1], count))
    return jnp.abs((positions @ waves + np.arange(count) * 0.618) % 2 - 1)


@dataclass(frozen=True)
class MoleculeSpace(Continuum):
    """A walker is the positions in bohr of the up electrons, the down ones, and then the nuclei.

    The nuclei never move. They tell which geometry a walker belongs to.
    """

    charges: tuple[int, ...]
    geometries: tuple[tuple[float, ...], ...]
    n_up: int
    n_down: int
    cores: tuple[int, ...] = ()
    """Under pseudopotentials: how many electrons of each atom are left out."""

    @cached_property
    def valences(self) -> np.ndarray:
        """The charge of each nucleus with its core."""
        return np.subtract(self.charges, self.cores or 0)

    @property
    def cusps(self) -> np.ndarray:
        """Minus the slope of log psi at each nucleus. A pseudopotential has no singularity."""
        return np.where(self.valences < self.charges, 0, self.charges)

    @property
    def sharpness(self) -> np.ndarray:
        """One over the length on which psi changes near each nucleus."""
        return np.where(self.cusps > 0, self.cusps, _SHARPNESS_OF_A_CORE)

    @cached_property
    def atomic_orbitals(self) -> list[AtomicOrbital]:
        """The orbitals of all atoms, without the cores."""
        found = []
        for atom, (charge, valence) in enumerate(zip(self.charges, self.valences, strict=True)):
            # Beyond zinc, a core holds the 3d shell, which fills after 4s.
            ordered = sorted(_orbitals_of(atom, charge), key=lambda o: o.shell)
            core = ordered[: (charge - valence) // 2]
            found += [each for each in _orbitals_of(atom, charge) if each not in core]
        return found

    @property
    def first_periods(self) -> list[int]:
        """The period of each atom's lowest orbital."""
        atoms = range(len(self.charges))
        return [min(o.period for o in self.atomic_orbitals if o.atom == atom) for atom in atoms]

    @property
    def spins(self) -> list[slice]:
        """The up electrons and the down ones, as far as there are any."""
        both = slice(0, self.n_up), slice(self.n_up, self.n_fermions)
        return [spin for spin in both if spin.stop > spin.start]

    @property
    def n_fermions(self) -> int:
        """The number of electrons."""
        return self.n_up + self.n_down

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of up and of down electrons."""
        return self.n_up, self.n_down

    @property
    def size(self) -> int:
        return 3 * (self.n_fermions + len(self.charges))

    @property
    def n_systems(self) -> int:
        """The number of geometries."""
        return len(self.geometries)

    @cached_property
    def nuclei(self) -> np.ndarray:
        """[geometries, nuclei, 3]"""
        return np.reshape(self.geometries, (self.n_systems, -1, 3))

    def split(self, x: Array) -> tuple[Array, Array]:
        """Return the electrons [..., electrons, 3] and the nuclei [..., nuclei, 3]."""
        points = x.reshape(*x.shape[:-1], -1, 3)
        return points[..., : self.n_fermions, :], points[..., self.n_fermions :, :]

    def join(self, electrons: Array, nuclei: Array) -> Array:
        """Invert `split`."""
        return jax.lax.collapse(jnp.concatenate([electrons, nuclei], axis=-2), electrons.ndim - 2)

    def exchanged(self, x: Array, these: ArrayLike, those: ArrayLike) -> Array:
        """Return walkers [n, pairs, size], each with one pair of electrons exchanged."""
        these, those = np.broadcast_arrays(these, those)
        orders = np.tile(np.arange(self.size // 3), (len(these), 1))
        orders[np.arange(len(these)), these], orders[np.arange(len(these)), those] = those, these
        return x.reshape(len(x), -1, 3)[:, orders].reshape(len(x), len(these), -1)

    def with_one_moved(self, x: Array, positions: Array) -> Array:
        """Return walkers [n, electrons k, size], for new positions [n, electrons, k, 3] of each."""
        is_moved = np.eye(self.n_fermions, self.size // 3, dtype=bool)[:, None, :, None]
        points = jnp.where(is_moved, positions[:, :, :, None], x.reshape(len(x), 1, 1, -1, 3))
        return points.reshape(len(x), -1, self.size)

    def orbitals(self, spin: int, mirrored: bool = False) -> list[AtomicOrbital]:
        """Return the orbitals that a spin fills at first, then the others, each by rising energy.

        Among equal atoms the two spins differ, and `mirrored` exchanges their roles.
        """
        separations = np.linalg.norm(self.nuclei[:, :, None] - self.nuclei[:, None], axis=3)
        places = fragments.paired_places(separations.mean(axis=0), self.charges)
        direction = 1 if spin == mirrored else -1
        ranked = sorted(
            self.atomic_orbitals,
            key=lambda o: (-o.depth, o.component, direction * places[o.atom]),
        )
        # Atoms that are close in any geometry share their electrons in all.
        radii = np.array([_radius(z) for z in self.charges])
        owners = fragments.fragment_of_each(separations.min(axis=0), radii)
        parts = [[o for o in ranked if owners[o.atom] == f] for f in range(owners.max() + 1)]
        neutral = np.bincount(owners, self.valences).astype(int).tolist()
        depths = [[o.depth for o in part] for part in parts]
        counts = fragments.shared_out(depths, neutral, *self.counts)
        column = 1 - spin if mirrored and self.n_up == self.n_down else spin
        filled = {o for part, n in zip(parts, counts[:, column], strict=True) for o in part[:n]}
        return sorted(ranked, key=lambda o: o not in filled)

    def filled_orbitals(self, mirrored: bool = False) -> list[AtomicOrbital]:
        """Return a first guess at each electron's orbital."""
        return [o for s, n in enumerate(self.counts) for o in self.orbitals(s, mirrored)[:n]]

    def random_state(self, key: Array, system: Array | int = 0) -> Array:
        """Draw each electron near the atom of its orbital."""
        orbitals, nuclei = self.filled_orbitals(), jnp.asarray(self.nuclei)[system]
        widths = np.array([[0.7 * o.period / o.exponent] for o in orbitals])
        noise = widths * jax.random.normal(key, (self.n_fermions, 3))
        return self.join(nuclei[np.array([o.atom for o in orbitals])] + noise, nuclei)

    def contains(self, x: Array) -> Array:
        """Return whether each walker's nuclei are those of a geometry."""
        return (self.split(x)[1][:, None] == self.nuclei).all(axis=(2, 3)).any(axis=1)
