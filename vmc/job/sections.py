"""What only one physics adds to a result."""

import functools

import numpy as np

from vmc.config.schema import Config
from vmc.io.text import Json
from vmc.measure import steady_bias
from vmc.measure.final import Findings, Measurements
from vmc.systems.base import System
from vmc.systems.molecules import hartree_fock, pyscf_input
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.systems.steady_states.system import OpenSystem


@functools.singledispatch
def sections(system: System, config: Config, findings: Findings) -> dict[str, Json]:
    """Return further sections of result.json, by their names. Only rank 0 calls it."""
    return {}


@sections.register
def _mean_field(system: Molecule, config: Config, findings: Findings) -> dict[str, Json]:
    """Return the energy of the mean field that the model started from, and the gain."""
    if not (config.model.get("pretrain_steps", 0) and pyscf_input.is_available()):
        return {}
    basis, energies, _ = hartree_fock.solve(system.space)
    gained = [m.energy.mean.real - e for m, e in zip(findings.members, energies, strict=True)]
    found = {"energy": energies.tolist(), "correlation_energy": gained}
    found = {key: values[0] if len(values) == 1 else values for key, values in found.items()}
    return {"mean_field": {"method": f"UHF/{basis}", **found}}


@sections.register
def _held_out(system: QuaternionSystem, config: Config, findings: Findings) -> dict[str, Json]:
    """Return the loss of the systems that were held out, beside that of the others."""
    if not (is_held_out := system.held_out(config.optimizer.held_out_share)).any():
        return {}
    scaled = np.array([each.energy.mean.real for each in findings.members]) / system.scales
    return {
        "held_out": {
            "systems": np.flatnonzero(is_held_out).tolist(),
            "scaled_energy": scaled[is_held_out].mean(),
            "scaled_energy_of_the_others": scaled[~is_held_out].mean(),
        }
    }


def with_systematic_errors(system: System, findings: Findings, measured: Measurements) -> Findings:
    """Add to a steady state's errors the bias that its remaining cost implies."""
    if not isinstance(system, OpenSystem):
        return findings
    sizes = steady_bias.sizes_of_observables(system.physical_space.size)
    sizes |= {"energy": steady_bias.size_of(system.hamiltonian), **measured.sizes}
    return steady_bias.with_bias(findings, system.slowest_rate, sizes)
