"""Finds the filling of the ground state, where the terms conserve it but the config leaves it open.

Each filling has a model of its own shape, so each trial compiles anew. A small sector is
diagonalised instead.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vmc.algorithms.tournament import Effort, Tournament, Trial, doubt_left_by
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.job.model_check import with_model_checked
from vmc.job.plan.context import Context
from vmc.job.plan.planning import make_plan
from vmc.job.plan.questions import WhichFilling
from vmc.kinds.systems.building import build_system
from vmc.policy import searches
from vmc.systems.base import System
from vmc.systems.diagonalization import ground_level, lowest_energies

# To diagonalise so many takes no longer than to compile a trial.
_MOST_STATES_TO_DIAGONALISE = 2**17
_STEPS_OF_A_TRIAL = 192
# The search goes through about so many fillings.
_USUAL_TRIALS = 12


class Filling(NamedTuple):
    """A trial's label, which prints as the keys that select it."""

    keys: tuple[str, ...]
    values: tuple[float, ...]

    def __str__(self) -> str:
        return " and ".join(f"{key} = {value:g}" for key, value in self.by_key.items())

    @property
    def by_key(self) -> dict[str, float]:
        """The keys of `[system]`."""
        pairs = zip(self.keys, self.values, strict=True)
        return {key: value if key == "total_sz" else int(value) for key, value in pairs}

    def within(self, config: Config) -> Config:
        """Return the config at this filling."""
        return config.updated(system=config.system.updated(**self.by_key))


def lowest_filling(
    question: WhichFilling, effort: Effort, context: Context
) -> tuple[Filling, Filling | None]:
    """Return the lowest filling, and one that may be as low. All ranks must call it."""
    given, whole, middle = question
    keys, sites, ranks = whole.open_counts, whole.any_sites, context.comm.world
    assert sites is not None
    if whole.space.n_states <= _MOST_STATES_TO_DIAGONALISE:

        def exact() -> list[float]:
            state = ground_level(whole).state
            found = sites.charges_of(state.configurations[np.argmax(state.weights)])
            return [found[key] for key in keys]

        return Filling(keys, tuple(ranks.from_root(exact))), None

    @functools.cache
    def trial(label: Filling) -> Trial:
        try:
            system = build_system(config := label.within(given), context.inputs)
        except InputError:
            return Trial(0)  # No configuration has these charges.
        found = _trial(label, config, system, effort.times(1 / _USUAL_TRIALS), context)
        context.journal.say(f"Sector search: {label} has the energy {found.energy:.6g}.")
        return found

    best = Filling(keys, tuple(middle[key] for key in keys))
    stride = max(int(max(best.values)) // 2, 1)
    while True:
        around = [*_neighbours(best, stride, whole)]
        # Under an attraction the energy is concave, and lowest at one end.
        ends = _ends(best, whole) if stride == 1 else ()
        lower = next((f for f in (*around, *ends) if trial(f).energy < trial(best).energy), None)
        if lower is None and stride == 1:
            break
        best, stride = lower or best, stride if lower else stride // 2
    tolerance = whole.error_model.tolerance(trial(best).energy)
    return best, next((f for f in around if doubt_left_by(trial(best), trial(f)) > tolerance), None)


def _neighbours(label: Filling, stride: int, whole: System) -> Iterator[Filling]:
    """Long strides keep the two spins balanced. The last go every way."""
    has_both_spins = label.keys[:2] in (("n_down", "n_up"), ("n_up", "n_down"))
    is_mirrored = has_both_spins and _spins_are_alike(whole)
    choices = [(0, -1, 1, -0.5, 0.5) if key == "total_sz" else (0, -1, 1) for key in label.keys]
    for steps in itertools.islice(itertools.product(*choices), 1, None):
        values = tuple(v + stride * step for v, step in zip(label.values, steps, strict=True))
        is_balanced = not has_both_spins or stride == 1 or steps[0] == steps[1]
        is_possible = all(
            k == "total_sz" or v >= 0 for k, v in zip(label.keys, values, strict=True)
        )
        if is_balanced and is_possible and not (is_mirrored and values[0] > values[1]):
            yield label._replace(values=values)


def _spins_are_alike(whole: System) -> bool:
    size = whole.space.size
    return whole.sites is not None and whole.keeps(np.roll(np.arange(size), size // 2))


def _ends(label: Filling, whole: System) -> Iterator[Filling]:
    """Yield the fillings of the empty and of the full lattice."""
    sites = whole.any_sites
    assert sites is not None
    for levels in (0 * sites.levels.tops, sites.levels.tops):
        found = sites.charges_of(sites.levels.values(np.broadcast_to(levels, whole.space.size)))
        yield label._replace(values=tuple(found[key] for key in label.keys))


def _trial(
    label: Filling, config: Config, system: System, effort: Effort, context: Context
) -> Trial:
    if system.space.n_states <= _MOST_STATES_TO_DIAGONALISE:
        return Trial(0, context.comm.world.from_root(lambda: lowest_energies(system)[0]))
    plan = with_model_checked(make_plan(searches.for_fillings(config), context))
    descent, psi = plan.algorithm, plan.psi
    tournament = Tournament(
        descent,
        psi,
        [label],
        lambda _: descent.init(psi),
        system.error_model,
        first_round=_STEPS_OF_A_TRIAL,
    )
    return tournament.run(effort, context.journal, str(label)).trial
