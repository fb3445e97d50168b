"""The one-dimensional symmetry sectors of a system."""

import cmath
from collections.abc import Iterator
from typing import Literal, NamedTuple

import jax
import numpy as np

from vmc.models.rbm import RBM
from vmc.operators.terms import Terms
from vmc.spaces.base import Space, is_local, probe_states
from vmc.spaces.fermions import permutation_signs
from vmc.spaces.groups import Group
from vmc.systems.base import System
from vmc.systems.space_group import SpaceGroup
from vmc.systems.symmetries import with_spin_flip
from vmc.wavefunction.psi import Ansatz, Wavefunction

Level = Literal["none", "translation", "full"]


class Sector(NamedTuple):
    """psi(g x) = characters[g] psi(x), in the physical basis. Labelled as in `[model]`.

    Fermions take the sign of their new order too, and a twist is first spread evenly.
    """

    symmetry: Level
    momentum: list[int] | None
    irrep: int | None
    spin_flip: int | None
    """0 if it is not fixed; None for a density matrix, which has no such label."""
    group: Group
    characters: np.ndarray
    point_group_values: str
    n_translations: int = 1
    """The translations are the group's first elements."""

    @classmethod
    def of_all_states(cls, n_sites: int) -> "Sector":
        """Return the sector of the identity alone."""
        return cls("none", None, None, 0, Group.trivial(n_sites), np.ones(1), "")

    def __str__(self) -> str:
        labels = [f"{key} = {value}" for key, value in self.labels.items() if value is not None]
        return ", ".join(labels) + self.point_group_values

    @property
    def labels(self) -> dict[str, object]:
        """The keys of `[model]` that select it."""
        return dict(zip(self._fields[:4], self, strict=False))

    @property
    def fixed_labels(self) -> dict[str, object]:
        """The quantum numbers that it fixes."""
        labels = {
            "momentum": self.momentum,
            "irrep": self.irrep,
            "spin_flip": self.spin_flip or None,
        }
        return {key: value for key, value in labels.items() if value is not None}


def momenta(symmetry: SpaceGroup, is_real: bool) -> list[list[int]]:
    """Return one momentum for each set that the point group relates, and k to -k for a real H."""
    kept, seen, dual = [], set(), symmetry.torus.dual
    for index, momentum in enumerate(dual.points):
        if index not in seen:
            kept.append(momentum.tolist())
            star = _turned(symmetry, momentum)
            seen |= {*dual.index(star), *dual.index(-star if is_real else star)}
    return kept


def _turned(symmetry: SpaceGroup, momentum: np.ndarray) -> np.ndarray:
    """Return what each element of the group makes of a momentum, [elements, axes]."""
    group, torus = symmetry.group, symmetry.torus
    inverses = np.argsort(group.permutations, axis=1)
    phases = np.zeros((len(group), len(torus.size)))
    for axis, step in enumerate(group.permutations[torus.index(np.eye(len(torus.size)))]):
        conjugates = np.take_along_axis(group.permutations, step[inverses], 1)
        phases[:, axis] = symmetry.phases(momentum)[group.find(Group(conjugates, group.spin_signs))]
    return torus.dual.wrapped(np.rint(phases @ torus.matrix.T))


def sectors(
    symmetry: SpaceGroup, level: Level, momentum: list[int], spin_flip: int, space: Space
) -> Iterator[Sector]:
    """Yield the sectors at one momentum: one, or one for each irrep of its little group."""
    k = symmetry.torus.dual.wrapped(momentum)
    n_translations = 1 if level == "none" else len(symmetry.torus)
    kept = np.arange(n_translations)
    if level == "full":
        kept = np.flatnonzero((_turned(symmetry, k) == k).all(axis=1))
    group = symmetry.group[kept]
    phases = np.exp(-2j * np.pi * symmetry.phases(k)[:n_translations])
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
            with_spin_flip(group, space) if spin_flip else group,
            np.append(characters, spin_flip * characters) if spin_flip else characters,
            f" ({'; '.join(values)})" if values else "",
            n_translations,
        )


def _phase(value: complex) -> str:
    return f"{value.real:+.0f}" if abs(value.imag) < 1e-9 else f"phase {cmath.phase(value):.3f}"


def is_empty(sector: Sector, system: System) -> bool:
    """Return whether the projector annihilates all of many random configurations."""
    space, group = system.space, sector.group
    has_fermions = is_local(space) and space.levels.are_fermions.any()
    for x in np.asarray(probe_states(space, 256)):
        is_fixed = (group.images(x) == x).all(axis=1)
        values = sector.characters[is_fixed]
        if has_fermions and is_local(space) and is_fixed.sum() > 1:
            filled = jax.device_put(np.flatnonzero(x * space.levels.are_fermions)[None])
            values = values * permutation_signs(group.permutations[is_fixed], filled)[0]
        if np.allclose(values, 1):
            return False
    return True


def sign_rule_characters(group: Group, system: System) -> np.ndarray:
    """Return sign(g x) / sign(x) for each element, or 0 where that depends on x."""
    space, signs = system.space, system.sign_rule
    if signs is None or not is_local(space):
        return np.ones(len(group))
    changes = signs[group.permutations] / signs
    tops = np.broadcast_to(space.levels.tops, space.size)
    is_fixed = [(each.first, each.end) for each in space.sums] == [(0, space.size)]
    exchanged = (-1) ** int(tops.sum() - space.sums[0].total) if is_fixed else 0
    values = np.select(
        [np.isclose(changes, sign).all(axis=1) for sign in (1, -1)], [1, exchanged], 0
    )
    return values * np.where(group.spin_signs < 0, (signs**tops).prod(), 1)


def holds_positive_state(sector: Sector, system: System) -> bool:
    """Return whether the sector is known to hold the ground state, which is positive."""
    return system.is_positive and np.allclose(
        sector.characters, sign_rule_characters(sector.group, system)
    )


def admits(sector: Sector, system: System, invariances: Group) -> bool:
    """Return whether a model that `invariances` leave unchanged has a part in the sector."""
    elements = sector.group.find(invariances)
    of_the_rule = sign_rule_characters(invariances, system)
    return bool((elements >= 0).all()) and np.allclose(sector.characters[elements], of_the_rule)


def broken_element(group: Group, system: System) -> int | None:
    """Return an element that does not commute with the Hamiltonian, if there is one.

    Without terms, it compares local energies of an arbitrary function at x and at the images of x.
    """
    if isinstance(system.hamiltonian, Terms):
        for g in group.generators:
            if not system.keeps(group.permutations[g], group.spin_signs[g] < 0):
                return g
        return None
    x = np.asarray(probe_states(system.space, 8))
    kernel = np.random.default_rng(0).normal(size=(x.shape[1], x.shape[1])) / x.shape[1]
    ansatz = Ansatz(RBM(), "real", len(x), "general", levels=None)

    @jax.jit
    def local_energies(kernel: np.ndarray, x: np.ndarray) -> jax.Array:
        dense = {"kernel": kernel, "bias": np.ones(len(kernel))}
        psi = Wavefunction(ansatz, {"Dense": dense, "visible_bias": kernel[:, 0]}, {})
        return system.hamiltonian.local_values(psi, jax.numpy.asarray(x))

    for g in group.generators:
        images = group[[g]].images(x)[:, 0]
        turned = kernel[np.argsort(group.permutations[g])] * group.spin_signs[g]
        difference = local_energies(kernel, images) - local_energies(turned, x)
        stays_inside = np.all(system.space.contains(images))
        if not stays_inside or np.abs(difference).max() > 1e-8 * system.energy_scale:
            return g
    return None
