"""From a `[measure]` table to estimators. What cannot be measured is refused before training."""

import dataclasses

from vmc.config import kinds
from vmc.config.measure_table import Measure
from vmc.config.schema import Model, Sampler
from vmc.config.term_table import TermTable
from vmc.errors import InputError, suggest
from vmc.io.factories import call_factory
from vmc.job.plan.context import Context
from vmc.kinds.observables import MAGNETIZATION, OF_DIMERS, OF_SPINS, Request, kind_for
from vmc.kinds.systems.base import offered
from vmc.measure import observables
from vmc.measure.final import Measurements
from vmc.measure.passes import Estimator
from vmc.measure.steady_bias import size_of
from vmc.operators.conversion import UsersOperator, compilable
from vmc.operators.lindblad import on_rows
from vmc.operators.terms import Terms
from vmc.policy.base import Setting
from vmc.policy.choosing import complete_sampler
from vmc.policy.measuring import suspect_samples
from vmc.spaces.base import Continuum, levels_of
from vmc.spaces.foreign import has_same_levels
from vmc.spaces.quaternions import QuaternionSpace
from vmc.systems.base import System
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.systems.steady_states.system import OpenSystem
from vmc.systems.terms.placing import Placing
from vmc.wavefunction.amplitudes import spin_state
from vmc.wavefunction.psi import Wavefunction

_OF_SPINS = {MAGNETIZATION, OF_SPINS, OF_DIMERS}
# Tables and reports know these results by their names. Any other name is free unless the run
# measures it too, so that a new built-in observable refuses no stored config.
_RESERVED = (
    *("energy", "gaps", "overlaps", "correlations", "structure_factor"),
    *("dipole", "forces", "natural_occupations", "spin_squared", "fidelity", "lanczos"),
)


def build(
    table: Measure, setting: Setting[System], sampler: Sampler, context: Context
) -> Measurements:
    """Return what a table asks for. They are not yet `sized`."""
    system, names = setting.system, list[str](table.observables or ())
    found = {name: kind_for(name, system) for name in names}
    basis = system.in_basis() if isinstance(system, QuaternionSystem) else None
    if basis is not None and (table.operators or not all(found.values())):
        return _split_between(table, setting, basis, sampler, context)
    estimators = estimators_of(table, setting, sampler)
    reference = _reference(table.fidelity_with, system, context) if "fidelity" in names else None
    return Measurements(
        system.hamiltonian,
        system.space,
        tuple(estimators),
        reference=reference,
        lanczos_samples=1 if "lanczos" in names else None,
        suspect_samples=suspect_samples(system),
        sizes={
            each.names[0]: size_of(each.operator)
            for each in estimators
            if isinstance(each, observables.Expectation) and isinstance(each.operator, Terms)
        },
    )


def estimators_of(table: Measure, setting: Setting[System], sampler: Sampler) -> list[Estimator]:
    """Return those of a table's observables and operators."""
    estimators, system = list[Estimator](), setting.system
    for name in table.observables or ():
        if (kind := kind_for(name, system)) is None:
            raise _not_for(system, name)
        estimators += filter(None, [kind.estimator(Request(name, system, table, sampler))])
    return estimators + [_expectation(*each, setting) for each in (table.operators or {}).items()]


def _not_for(system: System, name: str) -> InputError:
    purpose = "spins" if {*kinds.OBSERVABLES.tables(name)} & _OF_SPINS else "other systems"
    purpose = "wave functions" if system.is_density_matrix else purpose
    possible = (each for each in kinds.OBSERVABLES.names if kind_for(each, system))
    return InputError(
        f"measure.observables: {name} is for {purpose}. Choose from {', '.join(possible)}, or use "
        "measure.operators."
    )


def sized(measurements: Measurements, table: Measure) -> Measurements:
    """Return the measurements with the samples and the target errors of a complete table."""
    inner, sampler = measurements.in_basis or (None, None)
    parts = [measurements, *filter(None, [inner])]
    names = [{name for each in part.estimators for name in each.names} for part in parts]
    listed = [*_RESERVED, *(n for part in parts for each in part.estimators for n in each.names)]
    if taken := next((name for name in table.operators or () if listed.count(name) > 1), None):
        raise InputError(
            f"measure.operators.{taken}: that name belongs to a built-in result. Choose another."
        )
    targets, known = table.target_error or {}, {"energy"}.union(*names)
    if unknown := min(targets.keys() - known, default=None):
        cure = suggest(unknown, known)
        raise InputError(f"measure.target_error: '{unknown}' is not measured. {cure}")
    outer, *others = (
        part.changed(
            n_samples=table.n_samples,
            targets={name: error for name, error in targets.items() if name in own},
            lanczos_samples=part.lanczos_samples and table.lanczos_samples,
        )
        for part, own in zip(parts, [{"energy", *names[0]}, *names[1:]], strict=True)
    )
    return outer.changed(in_basis=(others[0], sampler) if others else None)


def _split_between(
    table: Measure, setting: Setting[System], basis: System, sampler: Sampler, context: Context
) -> Measurements:
    """Measure what SU(2) walkers can on those, and the rest on basis states."""
    names = table.observables or []
    here = [name for name in names if kind_for(name, setting.system)]
    rest = table.updated(observables=[name for name in names if name not in here])
    counts = sampler.model_dump(include={"n_samples", "n_chains", "n_replicas"})
    on_basis = dataclasses.replace(setting, system=basis, model=Model())
    chains, kind = complete_sampler(Sampler().updated(**counts), on_basis)
    outer = build(table.updated(observables=here, operators=None), setting, sampler, context)
    return outer.changed(in_basis=(build(rest, on_basis, chains, context), kind.build(basis)))


def _expectation(name: str, source: str | list[TermTable], setting: Setting[System]) -> Estimator:
    key, system, space = f"measure.operators.{name}", setting.system, setting.system.physical_space
    operator: UsersOperator = None
    if not isinstance(source, str):
        if (sites := system.any_sites) is None:
            raise InputError(f"{key}: terms need a system of spins, bosons or fermions on sites.")
        operator = Placing(sites, system.graph, system.parameters).operator(source, key)
    try:
        if isinstance(source, str):
            operator = call_factory(source, setting.sources[source], {}, offered(system))
        is_hermitian = bool(getattr(operator, "is_hermitian", False))
        if isinstance(system, OpenSystem):
            return observables.Expectation.of(name, on_rows(operator, space.size), is_hermitian)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if isinstance(operator, Terms):
        fits = (operator.n_sites, operator.levels) == (space.size, levels_of(space))
    elif hasattr(operator, "local_values") or isinstance(space, Continuum):
        fits = hasattr(operator, "local_values")
    else:
        fits = hasattr(operator, "get_conn_padded") and has_same_levels(operator.hilbert, space)
        operator = fits and compilable(operator)
    if not fits:
        raise InputError(
            f"{key} must return an object with `local_values`, or vmc.Terms or a discrete "
            f"NetKet operator on the system's {space.size} sites. Give the function a parameter "
            "`hilbert` to get that space."
        )
    return observables.Expectation.of(name, operator, is_hermitian)


def _reference(path: str | None, system: System, context: Context) -> Wavefunction:
    if path is None:
        raise InputError("measure.observables: fidelity needs measure.fidelity_with, another run.")
    state = context.other_run("measure.fidelity_with", path)
    space, psi = state._chains.sampler.space, state._psi
    if isinstance(space, QuaternionSpace):
        space, psi = spin_state(psi, space, state.sample()[0])
    if space != system.space:
        raise InputError(
            f"measure.fidelity_with: that run is on {space}, this one on {system.space}."
        )
    return psi
