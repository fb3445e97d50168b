"""The model, the samples and the solve of an evolution, where its config does not say."""

import math
from collections.abc import Callable
from typing import Self, TypeVar

from vmc.algorithms.velocities import usual_method
from vmc.config.control_tables import Stop
from vmc.config.evolve_table import MOST_TIMES, EvolveTable
from vmc.config.measure_table import Measure
from vmc.config.schema import Config, Model, Sampler
from vmc.errors import InputError
from vmc.kinds.models.base import model_kind
from vmc.kinds.optimizers import Demands, Solve, SRKind
from vmc.policy.base import with_implied_symmetry
from vmc.policy.capacity import capacity
from vmc.systems.base import System
from vmc.systems.space_group import n_translations
from vmc.systems.spins.system import SpinSystem

T = TypeVar("T", bound=EvolveTable)

# A list of all amplitudes follows for any time, and up to so many it takes some minutes at most.
_MOST_LISTED_STATES = 2**16
# The equations of motion need far more than a descent, whose noise averages out.
_USUAL_SAMPLES = 4096
# Of `run.max_minutes`.
_SHARE_OF_THE_GROUND_STATE = 0.4
# Its error stays in the state for all times, so it is trained far beyond the usual tolerance.
_SHARE_OF_THE_TOLERANCE = 0.002
_MOST_SITES_OF_A_WIDE_MODEL = 36
_TIMES_IN_A_RADIAN = 1.5
_NEEDS_PHASES = (
    "model: a state in real time has phases, which this model lacks. Set model.dtype = "
    '"complex", or choose a kind that has that key.'
)


def lists_its_states(system: System) -> bool:
    """Return whether all amplitudes are the best model."""
    return system.space.n_states <= _MOST_LISTED_STATES


def with_model(
    given: Model, system: System, keeps: Callable[[Model], bool], is_uniform: bool, lists: bool
) -> Model:
    """Fill in a complex model, with any translations that H(t) `keeps`, if the start is uniform."""
    given = with_implied_symmetry(given)
    if given.has("factory"):
        given = given.filled(kind="python")
    elif lists and not (given.kinds_keys - {"dtype"} or given.symmetry not in (None, "none")):
        given = given.filled(kind="amplitudes")
    given = given.filled(kind="rbm_symm" if isinstance(system, SpinSystem) else "pair_product")
    kind, given = model_kind(given, system), given.filled(spin_flip=0)
    if "dtype" in kind.model_fields:
        given = given.filled(dtype="complex")
    if given.get("dtype", "") == "real":
        raise InputError(_NEEDS_PHASES)
    can_share = kind.shares_translations and is_uniform and not system.has_loose_fermions
    if can_share and n_translations(system.graph, system.keeps) > 1:
        translated = given.filled(symmetry="translation")
        given = translated if keeps(translated) else given
    given = given.filled(symmetry="none")
    if not keeps(given):
        raise InputError("model.symmetry: evolve.system or evolve.kick breaks it. Remove its keys.")
    if given.kind == "rbm_symm":
        # Shared weights cost few parameters. Correlations spread further along more axes.
        is_small = system.space.size <= _MOST_SITES_OF_A_WIDE_MODEL
        is_a_chain = len(getattr(system.graph, "size", ())) == 1
        if given.symmetry == "none":
            return given.filled(alpha=4.0 if is_small else 2.0)
        return given.filled(alpha=16.0 if is_small and not is_a_chain else 8.0)
    return given


def with_sampler(given: Sampler, model: Model, system: System) -> Sampler:
    """Sum over the states if they are no more than the samples."""
    n_samples = capacity().n_samples(_USUAL_SAMPLES)
    if model.kind == "amplitudes" or (system.space.n_states <= n_samples and not given.kinds_keys):
        given = given.filled(kind="exact")
    if given.kind == "exact":
        return given
    if given.get("n_replicas", 1) > 1 or given.get("reuse_ess", 0) or given.get("image_sweeps", 0):
        raise InputError(
            "sampler: an evolution takes plain chains. Remove n_replicas, reuse_ess and "
            "image_sweeps."
        )
    given = given.filled(
        image_sweeps=0 if model.kind in ("pair_product", "pair_backflow") else None
    )
    # The chains must not miss what a step has changed, so each batch lets them settle.
    return given.filled(n_samples=n_samples, power=2.0, n_discard=2)


def with_tables(config: Config, model: Model, system: System) -> Config:
    """Return the config with this model, its sampler, and something to measure."""
    if names := {"lanczos", "v_score"} & {*(config.measure.observables or ())}:
        raise InputError(f"measure.observables: {min(names)} is for ground states. Remove it.")
    measure, sites = config.measure, system.sites
    if sites is not None and not measure.operators:
        name = "magnetization" if sites.kind == "spin" else "density"
        measure = measure.filled(observables=[name])
    sampler = with_sampler(config.sampler, model, system)
    return config.updated(model=model, sampler=sampler, measure=measure)


def with_times(given: T, energy_scale: float) -> T:
    """Fill in ten measurements, or after a kick enough to resolve a local excitation's period."""
    count = 10
    if given.kick:
        count = min(
            max(math.ceil(_TIMES_IN_A_RADIAN * energy_scale * given.time), count), MOST_TIMES
        )
    return given.filled(measure_every=float(f"{given.time / count:.12g}"))


def for_a_product(given: Model) -> Model:
    """A product state has no signs, whichever the ground state may have."""
    return given.filled(sign_rule=False)


def at_rest(given: Model, system: System) -> Model:
    """Fill in the sector of a uniform product state."""
    if given.symmetry == "none":
        return given
    momentum = [0] * len(getattr(system.graph, "size", ())) or None
    return given.filled(momentum=momentum, irrep=0 if given.symmetry == "full" else None)


def made_complex(given: Model, stored: Model) -> Model:
    """Fill in the model of another run."""
    return given.filled(dtype="complex").filled(**stored.model_dump())


def for_the_ground_state(given: Config, planned: Model) -> Config:
    """Return the run that finds the start, with as much of this model as is planned."""
    keys = planned.model_dump(include={"kind", "symmetry", "spin_flip", "dtype", "alpha"})
    minutes = given.run.max_minutes and _SHARE_OF_THE_GROUND_STATE * given.run.max_minutes
    is_open = given.stop is None and given.run.steps is None
    return given.only_minimising().updated(
        model=given.model.filled(**keys),
        run=given.run.updated(max_minutes=minutes, callbacks=None),
        stop=Stop(rule="converged", below=_SHARE_OF_THE_TOLERANCE) if is_open else given.stop,
        measure=Measure(),
    )


class VelocitySolve(SRKind):
    """SR's forms and solvers, of which `pinv` stands for the spectrum of S."""

    def sized(self, solve: Solve) -> tuple[Self, Demands]:
        """Refuse a real model, and choose otherwise than SR where that pays."""
        if solve.psi.ansatz.mode == "real":
            raise InputError(_NEEDS_PHASES)
        table, is_open = self, {self.qgt, self.solver} <= {None, "auto"}
        if is_open and (method := usual_method(solve.psi)):
            table = self.updated(qgt=method.form, solver=method.solver)
        return SRKind.sized(table, solve)
