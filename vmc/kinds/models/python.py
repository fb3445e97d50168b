"""A model from a user's own file."""

from typing import ClassVar

from flax import linen as nn

from vmc.config.fields import Factory
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.io.text import Json
from vmc.kinds.models.base import ModelKind, Problem
from vmc.kinds.systems.base import offered
from vmc.models.nnx_bridge import as_linen
from vmc.systems.base import System


class PythonModelKind(ModelKind[System]):
    """Any flax module."""

    is_built_in: ClassVar = False

    factory: Factory
    """"file.py:function", which returns the module."""
    args: dict[str, Json] | None = None
    """That function's arguments."""

    @classmethod
    def suits(cls, system: System) -> bool:
        return True

    @classmethod
    def check(cls, given: Model, system: System) -> None:
        if not given.has("factory"):
            raise InputError('model is of kind "python", so it needs factory = "file.py:function".')

    def module(self, problem: Problem[System]) -> nn.Module:
        source = problem.sources[self.factory]
        model = call_factory(self.factory, source, self.args or {}, offered(problem.system))
        return as_linen(model)
