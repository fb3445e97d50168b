"""From the keys that a user has set to complete tables, for any physics.

A key takes its value from the first of these that gives it one: the config, the defaults of the
model, those of the physics, and those of the table's own kind.
"""

from vmc.config.schema import Model, Optimizer, Sampler
from vmc.errors import InputError
from vmc.kinds.models.amplitudes import AmplitudesKind
from vmc.kinds.models.base import AnyModel, ModelKind, kind_of, model_kind
from vmc.kinds.optimizers import OptimizerKind
from vmc.kinds.samplers import SamplerKind
from vmc.policy import (
    fermions,
    molecules,
    networks,
    optimizers,
    pair_backflow,
    pairs,
    quaternions,
    samplers,
    spins,
    steady_states,
)
from vmc.policy.base import ModelDefaults, Physics, Setting, with_implied_symmetry
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem, OrbitalSystem
from vmc.systems.molecules.system import Molecule
from vmc.systems.space_group import n_translations
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.systems.spins.system import SpinSystem
from vmc.systems.steady_states.system import OpenSystem

_PHYSICS: dict[type, Physics] = {
    SpinSystem: spins.PHYSICS,
    QuaternionSystem: quaternions.PHYSICS,
    FermionSystem: fermions.ON_A_LATTICE,
    OrbitalSystem: fermions.IN_ORBITALS,
    Molecule: molecules.PHYSICS,
    OpenSystem: steady_states.PHYSICS,
}
_MODELS: dict[type, ModelDefaults] = {
    ModelKind: ModelDefaults(),
    AmplitudesKind: ModelDefaults(
        lambda given, setting: given.filled(dtype="real" if setting.system.is_real else "complex"),
        # It learns nothing about a state that it has not seen.
        lambda given, setting: given.filled(kind="exact"),
    ),
    **spins.MODELS,
    **networks.MODELS,
    **pairs.MODELS,
    **pair_backflow.MODELS,
    **quaternions.MODELS,
    **fermions.MODELS,
    **molecules.MODELS,
    **steady_states.MODELS,
}


def physics_of(system: System) -> Physics:
    """Return the defaults for a system."""
    return next(_PHYSICS[cls] for cls in type(system).__mro__ if cls in _PHYSICS)


def _of_the_model(table: Model, system: System) -> ModelDefaults:
    kind = ModelKind if table.kind is None else model_kind(table, system)
    return next(_MODELS[cls] for cls in kind.__mro__ if cls in _MODELS)


def _with_given_labels_alone(given: Model, system: System) -> Model:
    """The lowest states differ in their labels, so none that is left open may bind them all."""
    given = with_implied_symmetry(given)
    if given.symmetry in (None, "none"):
        return given
    if given.irrep is None:
        level = "none" if given.momentum is None else "translation"
        return given.updated(symmetry=level, group=None).filled(spin_flip=0)
    has_momenta = given.group is None and n_translations(system.graph, system.keeps) > 1
    if has_momenta and given.momentum is None:
        raise InputError(
            "model.irrep numbers the irreps of one momentum, and several states need not share "
            "that of the lowest. Set model.momentum too."
        )
    return given.filled(spin_flip=0)


def model_choice(given: Model, setting: Setting[System]) -> Model:
    """Return a `[model]` with its kind and its symmetry. Its sector may still be open."""
    system, physics = setting.system, physics_of(setting.system)
    names = ["python"] if given.has("factory") else physics.models(setting)
    choices = [given.filled(kind=name) for name in names]
    takers = (c for c in choices if given.kinds_keys <= model_kind(c, system).model_fields.keys())
    chosen = next(takers, choices[0])
    kind = model_kind(chosen, system)
    kind.check(given, system)
    if physics.symmetry is not None:
        if system.n_levels > 1:
            given = _with_given_labels_alone(given, system)
        given = _of_the_model(chosen, system).symmetry(given, setting)
        return physics.symmetry(given, kind, setting).filled(kind=chosen.kind, symmetry="none")
    asks = given.symmetry not in (None, "none") or given.spin_flip or given.group
    if asks or (given.momentum, given.irrep) != (None, None):
        raise InputError("model.symmetry: this system has no projection. Remove its keys.")
    return chosen.filled(symmetry="none")


def complete_model(chosen: Model, setting: Setting[System]) -> tuple[Model, AnyModel]:
    """Return the whole `[model]`, and its kind's own table."""
    table = _of_the_model(chosen, setting.system).model(chosen, setting)
    of_the_kind = table.as_kind(model_kind(chosen, setting.system))
    return chosen.with_only(of_the_kind), of_the_kind


def complete_sampler(given: Sampler, setting: Setting[System]) -> tuple[Sampler, SamplerKind]:
    """Return the whole `[sampler]`, and its kind's own table."""
    table = _of_the_model(setting.model, setting.system).sampler(given, setting)
    table = physics_of(setting.system).sampler(table, setting).filled(kind="metropolis")
    table = samplers.of_chains(table, setting) if table.kind == "metropolis" else table
    of_the_kind = table.as_kind(kind_of(table, SamplerKind))  # type: ignore[type-abstract]
    return table.with_only(of_the_kind), of_the_kind


def for_a_descent(given: Optimizer, setting: Setting[System]) -> tuple[Optimizer, OptimizerKind]:
    """Return the `[optimizer]` that lowers the system's own loss, and its kind's own table."""
    system, of_the_model = setting.system, _of_the_model(setting.model, setting.system)
    table = physics_of(system).optimizer(of_the_model.optimizer(given, setting), setting)
    return optimizers.completed(table, system, system.energy_scale / of_the_model.pace)
