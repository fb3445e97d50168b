"""The kinds of model for electrons in real space."""

import math
from typing import Annotated

from flax import linen as nn
from pydantic import Field

from vmc.algorithms.pretraining import pretrained
from vmc.config.fields import Count, Depth, Whole, Width, require_whole_heads
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.models.molecular import Determinants, FermiNet, Psiformer
from vmc.systems.base import System
from vmc.systems.kinds import ModelKind, Setting, Start
from vmc.systems.molecules import hartree_fock
from vmc.systems.molecules.system import Molecule

# Up to here, the orbitals of the free atoms are as good a start as Hartree-Fock.
_MOST_ELECTRONS_WITHOUT_PRETRAINING = 4
_MOST_ELECTRONS_OF_A_SMALL_NETWORK = 6


class FermiNetKind(ModelKind[Molecule]):
    """Determinants of orbitals from streams of electrons and of their pairs."""

    width: Width
    depth: Depth
    determinants: Annotated[Count, Field(le=1024)]
    pretrain_steps: Whole

    @classmethod
    def suits(cls, system: System) -> bool:
        return isinstance(system, Molecule)

    @classmethod
    def defaults(cls, given: Model, setting: Setting[Molecule]) -> Model:
        """Fill in a width that grows with the root of the number of electrons."""
        n, is_single = setting.system.space.n_fermions, setting.system.n_levels == 1
        if given.get("pretrain_steps", 0) and not is_single:
            raise InputError("model.pretrain_steps would make all states alike. Set it to 0.")
        pretrains = is_single and n > _MOST_ELECTRONS_WITHOUT_PRETRAINING
        is_small = n <= _MOST_ELECTRONS_OF_A_SMALL_NETWORK
        return given.filled(
            width=16 * setting.device.width * int(min(math.sqrt(n), 8) + 0.25),
            depth=2 if is_small else 3,
            determinants=4 if is_small else 8,
            pretrain_steps=500 if pretrains and hartree_fock.is_available() else 0,
        )

    def module(self, setting: Setting[Molecule]) -> nn.Module:
        space = setting.system.space
        return Determinants(space, FermiNet(space, self.width, self.depth), self.determinants)

    def started(self, start: Start, setting: Setting[Molecule]) -> Start:
        """Fit the orbitals to those of Hartree-Fock, if the config asks for that."""
        if not self.pretrain_steps:
            return start
        chains = start.algorithm.chains
        with chains.comm.world.agreeing():
            if not hartree_fock.is_available():
                raise InputError("model.pretrain_steps needs PySCF: install vmc[chem], or set 0.")
        orbitals = hartree_fock.solved_by_one(setting.system.space, chains.comm.world)
        fitted = pretrained(start.psi, chains, orbitals, self.pretrain_steps, start.journal)
        return start._replace(psi=fitted.psi, walkers=fitted.chains)


class PsiformerKind(FermiNetKind):
    """Determinants of orbitals from self-attention among the electrons."""

    heads: Count

    @classmethod
    def defaults(cls, given: Model, setting: Setting[Molecule]) -> Model:
        """Fill in the sizes of a FermiNet, and up to four heads."""
        given = FermiNetKind.defaults(given, setting)
        return given.filled(heads=math.gcd(given.get("width", 1), 4))

    def module(self, setting: Setting[Molecule]) -> nn.Module:
        require_whole_heads(self.heads, self.width)
        network = Psiformer(setting.system.space, self.width, self.depth, self.heads)
        return Determinants(setting.system.space, network, self.determinants)
