"""The kind of model for a density matrix."""

from typing import Annotated

from flax import linen as nn
from pydantic import Field

from vmc.config.fields import Positive
from vmc.kinds.models.base import ModelKind, Problem
from vmc.models.density_rbm import DensityRBM
from vmc.systems.base import System
from vmc.systems.steady_states.system import OpenSystem


class DensityRBMKind(ModelKind[OpenSystem]):
    """A purified RBM."""

    alpha: Annotated[Positive, Field(le=1e6)] = 1.0
    ancillas: Annotated[Positive, Field(le=1e6)] = 2.0
    """Ancillas for each site, which purify the density matrix."""
    init_scale: Positive = 0.2

    @classmethod
    def suits(cls, system: System) -> bool:
        return isinstance(system, OpenSystem)

    def module(self, problem: Problem[OpenSystem]) -> nn.Module:
        return DensityRBM(self.alpha, self.ancillas, self.init_scale)
