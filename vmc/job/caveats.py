"""Each physics' reasons why a state may not be the one that was asked for."""

import functools
from collections.abc import Iterator

from vmc.config.schema import Config
from vmc.measure import verdict
from vmc.measure.final import Findings
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.molecules import pyscf_input
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.system import SpinSystem
from vmc.systems.steady_states.system import SEVERAL_STEADY_STATES, OpenSystem

# Of a local excitation. A determinant that is lower by less proves nothing beyond rounding.
_NEGLIGIBLE_SHARE = 1e-3
_LARGEST_CONTAMINATION = 0.02
_HAVE_A_FULL_DETERMINANT = "backflow", "dense_backflow"


@functools.singledispatch
def caveats(system: System, config: Config, findings: Findings) -> Iterator[str]:
    """Yield the system's caveats, as warnings."""
    yield from ()


@caveats.register
def _of_spins(system: SpinSystem, config: Config, findings: Findings) -> Iterator[str]:
    """A state in a sector above the lowest looks converged, and so does the ferromagnet."""
    # Chains in several sectors that H does not join drain into the lowest only by chance.
    is_annealed = system.n_connected and system.n_levels == 1 and config.sampler.kind != "exact"
    if system.has_many_sectors and is_annealed and not config.algorithms:
        cure = "Compare other seeds, and keep the lowest energy."
        if system.open_charge:
            cure = f"Set system.{system.open_charge.key}, or scan it."
        yield (
            "This may not be the ground state: the Hamiltonian conserves more than the run has "
            f"fixed, and it has not searched those sectors. {cure}"
        )
    if config.model.symmetry != "none" and system.ferromagnets_energy is not None:
        energy = min(each.energy.mean.real for each in findings.members)
        if abs(energy - system.ferromagnets_energy) <= system.error_model.tolerance(energy):
            yield (
                "This may not be the ground state: it is the ferromagnet, and under frustration "
                "another state can be lower. Compare other seeds, and keep the lowest energy."
            )


@caveats.register
def _of_fermions(system: FermionSystem, config: Config, findings: Findings) -> Iterator[str]:
    """A single determinant of higher spin is an upper bound, and may lie lower."""
    lowest = min(m.energy.mean.real - 3 * m.energy.error for m in findings.members)
    ceiling = lowest - _NEGLIGIBLE_SHARE * system.energy_scale
    if lower := next((each for each in system.multiplets() if each.energy < ceiling), None):
        # Any other kind would ignore that key.
        kind = (
            "" if config.model.kind in _HAVE_A_FULL_DETERMINANT else 'model.kind = "backflow" and '
        )
        yield (
            f"This is not the ground state: a determinant with a total spin of {lower.spin:g} has "
            f"the energy {lower.energy:.6g}. Start anew with {kind}model.full_determinant = true, "
            f"or with {2 * lower.spin:g} more up than down electrons."
        )


@caveats.register
def _of_molecules(system: Molecule, config: Config, findings: Findings) -> Iterator[str]:
    """The spin may have been assumed, or not yet be the one that was asked for."""
    spin, least = system.space.n_up - system.space.n_down, system.space.n_fermions % 2
    if system.hamiltonian.spin_penalty:
        total = abs(spin) / 2
        most = total * (total + 1) + _LARGEST_CONTAMINATION
        entries = filter(None, (each.observables.get("spin_squared") for each in findings.members))
        if high := next((e for e in entries if e["mean"] - 3 * e["error"] > most), None):
            yield (
                f"The total spin is not yet {total:g}: <S^2> is {high['mean']:.3f}. Raise "
                "run.steps or run.max_minutes, and run again."
            )
    elif system.is_spin_given:
        return
    elif system.n_levels > 1 and spin > least:
        yield (
            f"These states have Hund's N_up - N_down = {spin}, so those of a lower total spin "
            f"are missing, and may lie between them. Run system.spin = {least} too."
        )
    elif system.has_open_spin:
        cause = "no mean field has ruled out a higher one"
        cause = cause if pyscf_input.is_available() else "comparing spins needs PySCF"
        yield (
            f"The least spin was assumed, and {cause}. Run system.spin = {least + 2} too, or "
            f"set system.spin = {least} if that is known to be the lowest."
        )


@caveats.register
def _of_steady_states(system: OpenSystem, config: Config, findings: Findings) -> Iterator[str]:
    """The cost may be high, or the steady state not unique."""
    cost = findings.cost.mean.real if findings.cost else 0.0
    yield from verdict.cost_warnings(cost, system.relaxation_rate)
    if system.is_unique is None:
        yield (
            "It is not known whether these jumps leave only one steady state. If they do not, "
            "the result depends on the seed: compare several."
        )
    elif not system.is_unique:
        yield SEVERAL_STEADY_STATES
