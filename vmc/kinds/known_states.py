"""States whose amplitudes are known, for a model to take on: products, and those of a table."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.models.table import Listing
from vmc.operators.sites import Sites
from vmc.spaces.base import levels_of
from vmc.systems.base import System
from vmc.systems.lattices import Bonds
from vmc.systems.sign_rule import best_sign_rule
from vmc.wavefunction.psi import Params

# No exponential is 0, so a network holds a basis state only up to this angle.
SOFTENING = 1e-3
# In a table, this stands for 0: the derivative of log psi must exist.
_LEAST_AMPLITUDE = 1e-12


class KnownState(NamedTuple):
    """Each field but the first offers a model a way to hold the state at once."""

    log_amplitudes: Callable[[Array], Array]
    """In the physical basis. For a basis state, with its `SOFTENING`."""
    slopes: np.ndarray | None = None
    """If it is exp(slopes . unary spins) times the sites' coherent states: those."""
    configuration: np.ndarray | None = None
    """If it is one basis state."""
    params: Params = None
    """If it is another run's."""

    def amplitudes(self, x: np.ndarray) -> np.ndarray:
        """Return the amplitudes of all states of a space, with the norm 1 and no softening."""
        if self.configuration is not None:
            values = 1.0 * (x == self.configuration).all(axis=1)
        else:
            logs = np.asarray(self.log_amplitudes(jnp.asarray(x)))
            values = np.exp(logs - logs.real.max())
        values = values / np.linalg.norm(values)
        return np.where(np.abs(values) > _LEAST_AMPLITUDE, values, _LEAST_AMPLITUDE)


def listed_state(system: System, x: np.ndarray, logs: np.ndarray) -> KnownState:
    """Return the state that has these log-amplitudes, and is 0 elsewhere."""
    listing = Listing(system.space)
    table = np.full(len(listing.states), -np.inf, complex)
    table[np.asarray(listing.find(jnp.asarray(x))[0])] = logs
    return KnownState(lambda x: jnp.asarray(table)[listing.find(x)[0]])


def product_state(name: str | Sequence[int], system: System) -> KnownState:
    """Return all spins along x, or a basis state by its name or its values."""
    if (levels := levels_of(system.space)) is None:
        raise InputError("evolve.start: these sites have no product states. Start from a run.")
    size, configuration = system.space.size, None
    envelope = levels.envelope(size)
    slopes = np.zeros_like(envelope)
    if name != "x":
        configuration = _configuration(name, system)
        ratio = SOFTENING / len(slopes) ** 0.5
        spins = np.asarray(levels.unary(jnp.asarray(configuration)))
        slopes = -np.log(ratio) / 2 * spins - envelope
    elif any(site.kind != "spin" for site in levels.sites):
        raise InputError('evolve.start = "x" is for spins.')
    return KnownState(lambda x: levels.unary(x) @ (slopes + envelope) + 0j, slopes, configuration)


def _configuration(name: str | Sequence[int], system: System) -> np.ndarray:
    sites, levels = system.sites, levels_of(system.space)
    assert levels is not None
    if not isinstance(name, str):
        allowed = (value in levels[i].values for i, value in enumerate(name))
        if len(name) != system.space.size or not all(allowed):
            raise InputError(
                f"evolve.start needs {system.space.size} numbers: twice each spin's S^z, or each "
                "occupation, for electrons those of the down spins first."
            )
        return np.array(name, np.int8)
    if sites is None or (name == "z" and sites.kind not in ("spin", "electron")):
        raise InputError(f'evolve.start = "{name}" is for spins. List each site\'s value instead.')
    is_up = np.ones(sites.n_sites, bool) if name == "z" else _first_sublattice(system, sites)
    if sites.kind == "electron":
        return np.concatenate([~is_up, is_up]).astype(np.int8)
    return levels.values(is_up * (levels.width if sites.kind == "spin" else 1))


def _first_sublattice(system: System, sites: Sites) -> np.ndarray:
    pairs = system.graph.shells(1)[0].pairs if system.graph else system.exchange_bonds
    signs, is_bipartite = best_sign_rule(sites.n_sites, Bonds(pairs, np.ones(len(pairs))))
    if not (len(pairs) and is_bipartite):
        raise InputError(
            'evolve.start = "neel" needs two sublattices, and these bonds have none. List each '
            "site's value instead."
        )
    return signs == signs[0]
