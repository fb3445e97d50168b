"""One-dimensional symmetry sectors of a system, and the projectors on them."""

import cmath
from collections.abc import Iterator
from typing import Literal, NamedTuple

import jax
import numpy as np
from flax import linen as nn

from vmc.models.projection import Projected, Projector
from vmc.models.rbm import RBM
from vmc.spaces.base import probe_states
from vmc.spaces.groups import Group
from vmc.systems.base import System
from vmc.systems.space_group import SpaceGroup
from vmc.wavefunction.psi import Ansatz, Wavefunction

Level = Literal["none", "translation", "full"]


class Sector(NamedTuple):
    """psi(g x) = characters[g] psi(x), in the physical basis. Labelled as in `[model]`."""

    symmetry: Level
    momentum: list[int] | None
    irrep: int | None
    spin_flip: int | None
    """0 if it is not fixed; None for a density matrix, which has no such label."""
    group: Group
    characters: np.ndarray
    point_group_values: str

    def __str__(self) -> str:
        labels = [f"{key} = {value}" for key, value in self.labels.items() if value is not None]
        return ", ".join(labels) + self.point_group_values

    @property
    def labels(self) -> dict[str, object]:
        """The keys of `[model]` that select it."""
        return dict(zip(self._fields[:4], self, strict=False))


def momenta(symmetry: SpaceGroup) -> list[list[int]]:
    """Return one momentum for each set that the point group and time reversal relate."""
    kept, seen = [], set()
    for momentum in symmetry.shifts:
        if tuple(momentum) not in seen:
            kept.append(momentum.tolist())
            star = _turned(symmetry, momentum)
            seen |= set(map(tuple, np.vstack([star, -star % symmetry.periods])))
    return kept


def _turned(symmetry: SpaceGroup, momentum: np.ndarray) -> np.ndarray:
    """Return what each element of the group makes of a momentum, [elements, axes]."""
    group, periods = symmetry.group, symmetry.periods
    inverses = np.argsort(group.permutations, axis=1)
    turned = np.zeros((len(group), len(periods)), int)
    for axis in np.flatnonzero(periods > 1):
        step = group.permutations[periods[axis + 1 :].prod()]
        conjugates = Group(
            np.take_along_axis(group.permutations, step[inverses], 1), group.spin_signs
        )
        phases = symmetry.shifts[group.find(conjugates)] @ (momentum / periods)
        turned[:, axis] = np.rint(phases * periods[axis]) % periods[axis]
    return turned


def sectors(
    symmetry: SpaceGroup, level: Level, momentum: list[int], spin_flip: int
) -> Iterator[Sector]:
    """Yield the sectors at one momentum: one, or one for each irrep of its little group."""
    k = np.array(momentum, int) % symmetry.periods
    n_translations = 1 if level == "none" else len(symmetry.shifts)
    kept = np.arange(n_translations)
    if level == "full":
        kept = np.flatnonzero((_turned(symmetry, k) == k).all(axis=1))
    group = symmetry.group[kept]
    phases = np.exp(-2j * np.pi * symmetry.shifts[:n_translations] @ (k / symmetry.periods))
    for irrep, characters in enumerate(group.characters(dict(enumerate(phases)))):
        values = [
            f"{symmetry.names[kept[g]]}: {_phase(characters[g])}"
            for g in group.generators
            if g >= n_translations
        ]
        yield Sector(
            level,
            k.tolist() if n_translations > 1 else None,
            irrep if level == "full" else None,
            spin_flip,
            group.with_spin_flip() if spin_flip else group,
            np.append(characters, spin_flip * characters) if spin_flip else characters,
            f" ({'; '.join(values)})" if values else "",
        )


def _phase(value: complex) -> str:
    return f"{value.real:+.0f}" if abs(value.imag) < 1e-9 else f"phase {cmath.phase(value):.3f}"


def is_empty(sector: Sector, system: System) -> bool:
    """Return whether the projector annihilates all of many random configurations."""
    for x in np.asarray(probe_states(system.space, 256)):
        if np.allclose(sector.characters[(sector.group.images(x) == x).all(axis=1)], 1):
            return False
    return True


def sign_rule_characters(group: Group, system: System) -> np.ndarray:
    """Return sign(g x) / sign(x) for each element, or 0 where that depends on x."""
    signs = np.ones(system.space.size) if system.sign_rule is None else system.sign_rule
    changes = signs[group.permutations] * signs
    n_up = getattr(system.space, "n_up", None)
    exchanged = 0 if n_up is None else (-1) ** (system.space.size - n_up)
    values = np.select([(changes > 0).all(axis=1), (changes < 0).all(axis=1)], [1, exchanged], 0)
    return values * np.where(group.spin_signs < 0, signs.prod(), 1)


def holds_positive_state(sector: Sector, system: System) -> bool:
    """Return whether the sector is known to hold the ground state, which is positive."""
    return system.is_positive and np.allclose(
        sector.characters, sign_rule_characters(sector.group, system)
    )


def projector(sector: Sector, system: System, invariances: Group | None = None) -> Projector:
    """Return the projector for a model that `invariances` leave unchanged already.

    If its `sign_rule` is set, it takes the place of the system's.
    """
    gauge = sign_rule_characters(sector.group, system)
    is_inside = not gauge.all()
    characters = sector.characters if is_inside else sector.characters * gauge
    kept = np.arange(len(sector.group))
    if invariances is not None:
        kept = sector.group.coset_leaders(invariances)
    return Projector(sector.group[kept], characters[kept], system.sign_rule if is_inside else None)


def projected(
    module: nn.Module, sector: Sector, system: System, invariances: Group | None
) -> tuple[nn.Module, np.ndarray | None]:
    """Return a model in the sector, and the sign rule that still has to multiply it."""
    found = projector(sector, system, invariances)
    if found.sign_rule is not None:
        return Projected(module, found), None
    # A density matrix's parameters are stored as those of a projection, even on one image.
    is_plain = len(found.group) == 1 and sector.spin_flip is not None
    return module if is_plain else Projected(module, found), system.sign_rule


def admits(sector: Sector, system: System, invariances: Group) -> bool:
    """Return whether a model that `invariances` leave unchanged has a part in the sector."""
    elements = sector.group.find(invariances)
    gauge = sign_rule_characters(invariances, system)
    return bool((elements >= 0).all()) and np.allclose(sector.characters[elements], gauge)


def broken_element(group: Group, system: System) -> int | None:
    """Return an element that does not commute with the Hamiltonian, if there is one.

    It compares local energies of an arbitrary function at x and at the images of x.
    """
    x = np.asarray(probe_states(system.space, 8))
    kernel = np.random.default_rng(0).normal(size=(x.shape[1], x.shape[1])) / x.shape[1]
    ansatz = Ansatz(RBM(), "real", len(x), "general")

    @jax.jit
    def local_energies(kernel: np.ndarray, x: np.ndarray) -> jax.Array:
        psi = Wavefunction(
            ansatz,
            {
                "Dense": {"kernel": kernel, "bias": np.ones(len(kernel))},
                "visible_bias": kernel[:, 0],
            },
            {},
        )
        return system.hamiltonian.local_values(psi, jax.numpy.asarray(x))

    for g in group.generators:
        images = group[[g]].images(x)[:, 0]
        turned = kernel[np.argsort(group.permutations[g])] * group.spin_signs[g]
        difference = local_energies(kernel, images) - local_energies(turned, x)
        if (
            not np.all(system.space.contains(images))
            or np.abs(difference).max() > 1e-8 * system.energy_scale
        ):
            return g
    return None
