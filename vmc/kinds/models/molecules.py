"""The kinds of model for electrons in real space."""

from typing import Annotated, ClassVar

from flax import linen as nn
from pydantic import Field

from vmc.config.fields import Count, Depth, Whole, Width, require_whole_heads
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.kinds.models.base import ModelKind, Problem
from vmc.models.molecules.determinants import Determinants
from vmc.models.molecules.guess import first_guess
from vmc.models.molecules.networks import FermiNet, Psiformer
from vmc.spaces.molecule import MoleculeSpace
from vmc.systems.base import System
from vmc.systems.molecules.system import Molecule

# psi decays as exp(-sqrt(2 I) r) for the ionisation energy I. These are half the exponents of the
# loosest neutral atom, K, and of an anion such as H-, whose like is an excited electron's.
_LEAST_EXPONENT, _LEAST_DIFFUSE_EXPONENT = 0.28, 0.11


def _least_exponent(system: Molecule) -> float:
    """Return a floor that lies well below the envelopes of the start, and the true decay."""
    space, n_levels = system.space, system.n_levels
    is_diffuse = n_levels > 1 or space.n_fermions + sum(space.cores) > sum(space.charges)
    first = min(first_guess(space, 1, state, True).exponents.min() for state in range(n_levels))
    return min(_LEAST_DIFFUSE_EXPONENT if is_diffuse else _LEAST_EXPONENT, float(first) / 2)


class FermiNetKind(ModelKind[Molecule]):
    """Determinants of orbitals from streams of electrons and of their pairs."""

    is_as_traced: ClassVar = True
    gains_from_float32: ClassVar = True
    width: Width
    depth: Depth
    determinants: Annotated[Count, Field(le=1024)]
    pretrain_steps: Whole
    """Steps that fit the orbitals to those of Hartree-Fock, which needs PySCF."""

    @classmethod
    def suits(cls, system: System) -> bool:
        return isinstance(system, Molecule)

    @classmethod
    def check(cls, given: Model, system: Molecule) -> None:
        if given.get("pretrain_steps", 0) and system.n_levels > 1:
            raise InputError("model.pretrain_steps would make all states alike. Set it to 0.")

    def module(self, problem: Problem[Molecule]) -> nn.Module:
        system = problem.system
        return Determinants(
            system.space,
            self.network(system.space),
            self.determinants,
            singlets_only=bool(system.hamiltonian.spin_penalty),
            least_exponent=_least_exponent(system),
        )

    def network(self, space: MoleculeSpace) -> nn.Module:
        """Return what gives each electron its features."""
        return FermiNet(space, self.width, self.depth)


class PsiformerKind(FermiNetKind):
    """Determinants of orbitals from self-attention among the electrons."""

    heads: Count

    def network(self, space: MoleculeSpace) -> nn.Module:
        require_whole_heads(self.heads, self.width)
        return Psiformer(space, self.width, self.depth, self.heads)
