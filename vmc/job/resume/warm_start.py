"""What a new run must find out for itself, even if it starts from the parameters of another.

Training changes neither the sector of a projected model nor a molecule's spin. For another system
both are therefore found again, and the parameters are taken only if they come out as they were.
"""

import dataclasses
import tomllib

from vmc.config.schema import Config, Model
from vmc.config.sequences import starting_from
from vmc.job.plan.assembly import Plan
from vmc.job.plan.context import Context
from vmc.job.plan.planning import make_plan
from vmc.job.resume.origin import Origin
from vmc.job.searches.answers import searched
from vmc.job.searches.challenge import may_follow_an_excited_state
from vmc.kinds.systems.building import build_system, system_kind
from vmc.kinds.systems.molecules import MoleculeKind
from vmc.phase import Page
from vmc.systems.molecules import pyscf_input, spin_states
from vmc.systems.molecules.system import Molecule


def plan_from(origin: Origin, context: Context) -> tuple[Plan, Origin]:
    """Return the plan, and the origin that it starts from. All ranks must call it."""
    system = system_kind(origin.config).completed(context.inputs.contents)
    if not origin.resumes and isinstance(system, MoleculeKind) and not system.has_its_spin:
        return _with_lowest_spin(origin, context)
    if origin.with_open_sector is not None and _asks_anew(origin, context):
        return _in_its_own_sector(origin, origin.with_open_sector, context)
    plan, source = _planned(origin.config, context), origin.source
    # A script's file does not say which system it is for.
    is_free = source and not (
        origin.resumes or origin.follows or source.checkpoint.is_from_a_script
    )
    if is_free and may_follow_an_excited_state(plan) and _asks_anew(origin, context):
        origin = dataclasses.replace(origin, is_challenged=True)
    return plan, origin


def _planned(config: Config, context: Context) -> Plan:
    plan = make_plan(config, context)
    return searched(plan) if context.searches else plan


def _in_its_own_sector(origin: Origin, opened: Config, context: Context) -> tuple[Plan, Origin]:
    anew = _planned(opened, context)
    before, found = _labels(origin.config.model), _labels(anew.config.model)
    # Without the search, a plan leaves open the labels that it cannot derive.
    is_same = found == before if context.searches else found.items() <= before.items()
    if not is_same:
        spelled = ", ".join(f"{key} = {value}" for key, value in before.items())
        anew.notes.append(_not_used(origin, f"the sector {spelled}", "its labels in [model]"))
        return anew, Origin(opened, origin.given)
    # Any search for total_sz has been made too.
    config = origin.config.updated(system=anew.config.system)
    plan = _planned(config, context)
    outcome = "was found anew. It is the same" if context.searches else "will be found anew"
    plan.notes.append(f"The system is not that of the starting run, so its sector {outcome}.")
    return dataclasses.replace(plan, rival=anew.rival), origin


def _with_lowest_spin(origin: Origin, context: Context) -> tuple[Plan, Origin]:
    with context.comm.world.agreeing():
        molecule = build_system(origin.config, context.inputs)
    assert isinstance(molecule, Molecule)
    stored = tomllib.loads(origin.source.checkpoint.config) if origin.source else {}
    before, notes = stored.get("system", {}).get("spin"), []
    spin = before
    if origin.source is None or _asks_anew(origin, context):
        page = context.journal.stored("spin")
        page = page or Page(context.comm.world.from_root(lambda: _compared_spin(molecule)))
        context.journal.keep("spin", lambda: page)
        spin = page.notes
        if spin is not None:
            notes.append(f"Spin: N_up - N_down = {spin}, which has the lowest energy in B3LYP.")
    usual = molecule.space.n_up - molecule.space.n_down
    if origin.source and molecule.has_open_spin and (spin or usual) != (before or usual):
        notes.append(_not_used(origin, f"the spin {before or usual}", "system.spin"))
        origin = Origin(starting_from(origin.config, None), origin.given)
    config = origin.config.updated(system=origin.config.system.updated(spin=spin))
    plan = _planned(config, context)
    plan.notes.extend(notes)
    return plan, origin


def _compared_spin(molecule: Molecule) -> int | None:
    if not (molecule.has_open_spin and pyscf_input.is_available()):
        return None
    return spin_states.lowest_spin(molecule.space)


def _asks_anew(origin: Origin, context: Context) -> bool:
    """Return whether the starting run's parameters are to be trained for another system."""
    assert origin.source is not None
    if origin.is_only_measured:
        return False
    # The table may be the same while the file or the function that it names has been edited.
    stored, digests = origin.source.checkpoint.arrays, {"file_digest": context.inputs.digest}
    if "operator_digest" in stored:
        with context.comm.world.agreeing():
            system = build_system(origin.config, context.inputs)
        digests["operator_digest"] = context.comm.world.broadcast(system.digest.encode())
    return not origin.has_same_system_table or any(
        stored[name].tobytes() != digest for name, digest in digests.items() if name in stored
    )


def _labels(model: Model) -> dict[str, object]:
    return model.model_dump(
        include={"symmetry", "momentum", "irrep", "spin_flip"}, exclude_none=True
    )


def _not_used(origin: Origin, sector: str, keys: str) -> str:
    return (
        f"The parameters in {origin.config.run.init_from} are not used: they are for {sector}, "
        f"which is not that of this system's ground state. To keep it, set {keys}."
    )
