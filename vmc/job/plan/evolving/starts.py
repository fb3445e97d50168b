"""The state at t = 0: its sector, the model that suits it, and how closely that holds it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmc.config.reading import from_toml
from vmc.config.schema import Config, Model
from vmc.errors import InputError
from vmc.io.checkpoint import read_newest
from vmc.job.plan.context import Context
from vmc.job.plan.evolving.quench import Quench
from vmc.kinds.known_states import KnownState, listed_state
from vmc.kinds.sectors import sector_choices
from vmc.kinds.systems.base import Sources
from vmc.kinds.systems.building import build_system, system_kind
from vmc.operators.sites import Sites
from vmc.policy.evolution import made_complex
from vmc.systems.base import System
from vmc.systems.diagonalization import MOST_CLOSE_STATES, ground_level
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.psi import Wavefunction


class StoredStart(NamedTuple):
    """A run whose state is the start."""

    state: KnownState
    model: Model
    walker: np.ndarray | None
    """One of its configurations, if they all have the same charge."""
    samples: Callable[[], np.ndarray]
    """Draws configurations from it. All ranks must call it."""


def diagonalised(system: System) -> KnownState:
    """Return the ground state, unless there are several."""
    state, degeneracy = ground_level(system)
    if degeneracy > 1:
        raise _degenerate(f"{degeneracy}{' or more' * (degeneracy == MOST_CLOSE_STATES)}")
    return listed_state(system, *state[:2])


def _degenerate(count: str) -> InputError:
    return InputError(
        f"evolve.start: the ground level of [system] is degenerate, with {count} states to within "
        "rounding, and each would evolve in its own way. Choose one: fix a sector such as "
        "system.total_sz, add a small field to [system] that evolve.system takes away, or start "
        'from a configuration, "z", "neel", or a run in a symmetry sector.'
    )


def with_the_ground_states_parity(
    model: Model, system: System, quench: Quench, sources: Sources
) -> Model:
    """Project on the spin flip, without which a network takes one side of an ordered phase."""
    if not (isinstance(system, SpinSystem) and system.has_spin_flip):
        return model
    if not system.n_connected:
        raise _degenerate("2 or more")
    choices = sector_choices(even := model.updated(spin_flip=1), system, sources)
    assert choices is not None
    sector = dataclasses.replace(choices, table=model.updated(spin_flip=None)).derived()
    if sector is None or not quench.keeps_the_symmetry(even, system, sources):
        return model
    return model.updated(spin_flip=sector.spin_flip)


def source_in(path: str, system: System, context: Context) -> StoredStart:
    """Load a run, which must be on the system's sites. All ranks must call it."""
    loaded = context.other_run("evolve.start", path)
    loaded._require_pure("evolve.start")
    psi, space = loaded._psi, loaded._chains.sampler.space
    levels = getattr(system.space, "levels", None)
    if (space.size, psi.ansatz.levels) != (system.space.size, levels):
        raise InputError(f"evolve.start: that run is on {space}, not on {system.space}.")
    stored = read_newest(Path(path), context.comm.world).checkpoint

    def log_amplitudes(x: jax.Array) -> jax.Array:
        logs = jax.jit(Wavefunction.log_amplitudes)(psi, x) + jnp.log(psi.sign(x) + 0j)
        return jnp.where(space.contains(x), logs, -jnp.inf)

    walker = loaded._next_walkers()[0, 0] if getattr(space, "sums", True) else None
    state = KnownState(log_amplitudes, params=psi.params)
    model = Model() if stored.is_from_a_script else from_toml(stored.config).model
    return StoredStart(state, model, walker, lambda: loaded.sample().reshape(-1, space.size))


def in_the_starts_sector(
    given: Config, system: System, walker: np.ndarray | None, quench: Quench, context: Context
) -> tuple[Config, System]:
    """Fix the charge of a start that has one, if it is kept. Refuse a start outside the sector."""
    space, sites = system.space, Sites.of(system.space)
    is_constrained = getattr(space, "sums", ()) or not getattr(space, "has_only_sums", True)
    if is_constrained and (walker is None or not np.all(space.contains(jnp.asarray(walker[None])))):
        raise InputError(
            f"evolve.start lies outside the sector of [system], which is {space}. Choose another "
            "start, or change the sector."
        )
    if is_constrained or walker is None or sites is None or not system.n_connected:
        return given, system
    key, total = sites.sector_keys[0], int(walker.sum())
    charge = {key: total / 2 if sites.kind == "spin" else total}
    fixed = dataclasses.replace(system, space=sites.space(**charge))
    both = quench._replace(systems=[system, *quench.systems])
    if not (hasattr(given.system, key) and both.keeps_the_sector_of(fixed)):
        return given, system
    given = given.updated(system=system_kind(given).updated(**charge))
    return given, build_system(given, context.inputs)


def inherited(
    given: Model, source: StoredStart, system: System, quench: Quench, context: Context
) -> Model:
    """Take the run's own model, if it can be complex and keeps its symmetry, and none is named."""
    stored = source.model
    can_be_complex = stored.has("dtype") or stored.has("factory")
    if not can_be_complex or given.kind not in (None, stored.kind) or given.has("factory"):
        return given
    if stored.has("factory") or stored.has("group"):
        return given  # Its file is that run's input, and not this one's.
    model = made_complex(given, stored)
    try:
        return model if quench.keeps_the_symmetry(model, system, context.inputs.sources) else given
    except InputError:
        return given  # This system lacks the symmetry.
