"""The pairs that a `[model]` asks for."""

import dataclasses
import math

from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.kinds.models.pairs.sublattices import sublattice_of
from vmc.models.pairs.pairing import Form, Pairing, Sublattice
from vmc.parallel.costs import Work
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System


def has_pairs(system: System) -> bool:
    """Return whether it has spins one half, or lattice fermions, in fixed numbers."""
    space = system.space
    if isinstance(space, SpinSpace):
        return space.total_sz is not None and system.physical_space is space
    return isinstance(space, FermionSpace)


def plain_pairing(given: Model, system: System) -> Pairing:
    """Return the pairing that a table asks for, but without a sublattice."""
    space = system.space
    assert isinstance(space, SpinSpace | FermionSpace)
    none = Sublattice.none(getattr(space, "n_orbitals", space.size))
    # Pairs of opposite spins can hold any total spin, at an eighth of a Pfaffian's cost.
    is_spinless = isinstance(space, FermionSpace) and len(space.counts) == 1
    usual: Form = "general" if is_spinless else "antiparallel"
    return Pairing(space, given.get("pairing", usual), none, given.get("total_spin", None))


def pairing_of(given: Model, system: System) -> Pairing:
    """Return the pairing with its sublattice."""
    plain = plain_pairing(given, system)
    lengths: list[int] = given.get("sublattice", [])
    if not lengths:
        return plain
    sublattice = sublattice_of(system.graph, lengths, given.get("antiperiodic", False))
    return dataclasses.replace(plain, sublattice=sublattice)


def sample_work(pairing: Pairing) -> Work:
    """Return the work of one image of one sample, in real numbers."""
    n_products = math.prod(pairing.shape) * pairing.size
    return Work(tableaus=1, tableau_products=n_products).times(len(pairing.rotations[0]))


def require_consistent(given: Model, system: System) -> None:
    """Raise an error that names the key."""
    pairing = plain_pairing(given, system)
    counts = pairing.fermions.counts
    if len(counts) == 1 and pairing.form != "general":
        raise InputError('model.pairing: fermions without spin have only "general" pairs.')
    if pairing.form == "singlet" and pairing.n_unpaired:
        raise InputError('model.pairing = "singlet" needs as many up spins as down spins.')
    if given.get("sublattice", []) and pairing.n_unpaired:
        raise InputError("model.sublattice needs a partner for each particle. Remove the key.")
    if given.get("antiperiodic", False) and not pairing.is_of_spins:
        raise InputError("model.antiperiodic is for spins. Fermions take system.lattice.twist.")
    if given.spin_flip and (pairing.form == "singlet" or pairing.total_spin is not None):
        raise InputError("model.spin_flip follows from this model's total spin. Remove the key.")
    if pairing.total_spin is not None:
        _require_a_possible_spin(given, pairing, pairing.total_spin)


def _require_a_possible_spin(given: Model, pairing: Pairing, spin: float) -> None:
    space = pairing.fermions
    if pairing.form == "general" or (pairing.form == "singlet" and spin):
        raise InputError('model.total_spin needs spins, and model.pairing = "antiparallel".')
    least, most = pairing.n_unpaired / 2, min(space.n_fermions, space.size - space.n_fermions) / 2
    if not least <= spin <= most or (spin - least) % 1:
        raise InputError(
            f"model.total_spin is {spin:g}, but these spins add up to {least:g} or more in steps "
            f"of 1, and to {most:g} at most."
        )
    if pairing.is_of_spins and (given.get("jastrow", False) or given.get("units", 0)):
        raise InputError(
            "model.total_spin: a factor of the spins would spoil it. Remove model.jastrow and "
            "model.units."
        )
