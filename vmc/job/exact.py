"""What `vmc exact` finds: the lowest energies of a config's sector, and its observables."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmc.config.schema import Config, Model, Sampler
from vmc.errors import InputError
from vmc.io.text import Json
from vmc.job.plan import measuring
from vmc.kernels.chunks import sum_chunks
from vmc.kinds.sectors import sector_choices
from vmc.kinds.systems.base import Sources
from vmc.kinds.systems.building import Inputs, build_system
from vmc.measure.accumulators import Blocks
from vmc.measure.entanglement import Renyi2
from vmc.measure.passes import Estimator, SampleRows, rows_at_once
from vmc.models.table import table_of
from vmc.policy.base import Setting
from vmc.policy.measuring import with_observables
from vmc.systems.base import System
from vmc.systems.diagonalization import Diagonalization, require_diagonalisable
from vmc.systems.sectors import Sector

_OF_A_TRAINED_STATE = "fidelity", "lanczos"
_ROWS_IN_A_CHUNK = 2**10


class Exact(NamedTuple):
    """Lines on what was solved, and the result."""

    lines: list[str]
    result: dict[str, Json]


def solved(config: Config, inputs: Inputs) -> Exact:
    """Diagonalise on this rank alone."""
    system = build_system(config, inputs)
    require_diagonalisable(system)
    lines = [f"{system.description}: {system.space.n_states:,} states", *system.understood]
    estimators = _estimators(config, Setting(system, sources=inputs.sources), lines)
    parts = [
        Diagonalization(system, each) for each in _sectors(config.model, system, inputs.sources)
    ]
    lines += [f"Sector: {each.sector}: {each.size:,} states" for each in parts if each.sector]
    if (size := sum(each.size for each in parts)) < system.n_levels:
        raise InputError(f"The sector that [model] names has only {size} states.")
    levels = [each.energies(system.n_levels) for each in parts]
    result: dict[str, Json] = {
        "energies": sorted(np.concatenate(levels).tolist())[: system.n_levels]
    }
    if estimators:
        lowest = parts[np.argmin([energies[0] for energies in levels])]
        if (count := (vectors := lowest.lowest_level()).shape[1]) > 1:
            lines.append(f"The lowest level has {count} states. Observables are means over them.")
        found = [_measured(each, system, vectors, result["energies"][0]) for each in estimators]
        result["observables"] = {name: entry for each in found for name, entry in each.items()}
    return Exact(lines, result)


def _sectors(model: Model, system: System, sources: Sources) -> list[Sector | None]:
    """Return those with the labels that are given. A label that is left open binds nothing."""
    level = "none" if model.momentum is None else "translation"
    level = level if model.irrep is None else "full"
    group = model.group if level == "full" else None
    named = model.updated(kind=None, symmetry=level, group=group, spin_flip=model.spin_flip or 0)
    choices = sector_choices(named, system, sources)
    return [*choices.require_some()] if choices else [None]


def _estimators(config: Config, setting: Setting[System], lines: list[str]) -> list[Estimator]:
    asked = config.measure.updated(observables=config.measure.observables or [])
    table = with_observables(asked, setting.system)
    names = [name for name in table.observables or () if name not in _OF_A_TRAINED_STATE]
    if left_out := sorted({*(table.observables or ())} - {*names}):
        lines.append(f"Left out, as they judge a trained state: {', '.join(left_out)}.")
    chains = Sampler().updated(n_chains=2)
    return measuring.estimators_of(table.updated(observables=names), setting, chains)


def _measured(
    estimator: Estimator, system: System, vectors: np.ndarray, energy: float
) -> dict[str, Json]:
    """Sum an estimator over all configurations, for the even mixture of some states."""
    states = system.space.all_states()
    if isinstance(estimator, Renyi2):
        return estimator.of_exact_states(states, vectors)

    @jax.jit
    def total(estimator: Estimator, vector: jax.Array, x: jax.Array) -> jax.Array:
        psi = table_of(system.space, vector).tabulated(x).confined(system.space)

        def add(x: jax.Array, weights: jax.Array) -> jax.Array:
            values = estimator.channels(psi, SampleRows(x, jnp.full(len(x), energy), x, weights))
            return jnp.where(weights[:, None] > 0, weights[:, None] * values, 0).sum(axis=0)

        chunk_size = min(rows_at_once(estimator, psi), _ROWS_IN_A_CHUNK)
        return sum_chunks(add, x, jnp.abs(vector) ** 2, chunk_size)

    means = np.mean([total(estimator, vector, states) for vector in vectors.T], axis=0)
    return estimator.results(Blocks(means[None], np.ones(1), len(states), is_exact=True))
