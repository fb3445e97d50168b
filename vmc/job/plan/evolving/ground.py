"""How far a network that was trained as the start may lie from the true ground state."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io import files
from vmc.io.text import Json
from vmc.kinds.known_states import KnownState
from vmc.kinds.sectors import space_group
from vmc.spaces.base import levels_of
from vmc.spaces.fermions import FermionSpace, permutation_signs, positions
from vmc.spaces.groups import Group
from vmc.systems.base import System
from vmc.systems.symmetries import with_spin_flip


def _result_in(folder: Path) -> dict[str, Json]:
    return json.loads((folder / files.RESULT).read_text())


def angle_by_the_variance(folder: Path, system: System) -> float:
    """Return sqrt(variance) over the energy of one particle, which is less than most gaps."""
    energy, error_model = _result_in(folder)["energy"], system.error_model
    span = error_model.span(energy["mean"], energy["variance"])
    return math.sqrt(energy["variance"]) * error_model.n_particles / span


def warnings_of(folder: Path) -> list[str]:
    """Return the warnings of the run that found the start, if there was one."""
    lines = _result_in(folder)["warnings"] if (folder / files.RESULT).exists() else []
    return [f"The start, in {folder}: {line}" for line in lines]


def angle_by_the_symmetry(state: KnownState, samples: np.ndarray, system: System) -> float:
    """A unique ground state is its own image under each symmetry, but for a phase.

    Returns:
        0 for such a state, and pi / 4 for one side of an order or one state of a multiplet.
    """
    defects = [
        np.mean(np.abs(ratios - np.exp(1j * np.angle(ratios.mean()))) ** 2)
        for ratios in _ratios_to_images(state, samples, system)
    ]
    return math.asin(math.sqrt(min(max(defects, default=0), 1) / 2))


def _ratios_to_images(state: KnownState, x: np.ndarray, system: System) -> Iterator[np.ndarray]:
    """Yield (g psi)(x) / psi(x) for time reversal, and for each generator of the group."""
    space, group, levels = system.space, _symmetries(system), levels_of(system.space)

    def logs(x: np.ndarray) -> np.ndarray:
        found = np.asarray(state.log_amplitudes(jnp.asarray(x)))
        if levels is None or system.gauge is None:
            return found
        # Translations are symmetries once a twist is spread evenly.
        return found - np.log(levels.factors(system.gauge, jnp.asarray(x)))

    here = logs(x)
    if system.is_real:
        yield np.exp(here.conj() - here)
    for element in (group[[g]] for g in group.generators):
        ratios = np.exp(logs(element.images(x)[:, 0]) - here)
        if isinstance(space, FermionSpace):
            filled = positions(jnp.asarray(x), space.n_fermions)
            ratios *= np.asarray(permutation_signs(element.permutations, filled))[:, 0]
        yield ratios


def _symmetries(system: System) -> Group:
    group = Group.trivial(system.space.size)
    if not system.has_loose_fermions:
        # There may be no graph, or too many elements to list.
        with contextlib.suppress(InputError):
            group = space_group(Model().updated(symmetry="full"), system, {}).group
    return with_spin_flip(group, system.space) if system.has_spin_flip else group
