"""A model from a user's own file."""

from typing import Any, ClassVar

from flax import linen as nn

from vmc.config.fields import Factory
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.models.nnx_bridge import as_linen
from vmc.systems.base import System
from vmc.systems.kinds import ModelKind, Setting


class PythonModelKind(ModelKind[System]):
    """Any flax module."""

    is_built_in: ClassVar = False

    factory: Factory
    args: dict[str, Any] | None = None

    @classmethod
    def suits(cls, system: System) -> bool:
        """The user knows."""
        return True

    @classmethod
    def defaults(cls, given: Model, setting: Setting[System]) -> Model:
        """Nothing has a default."""
        if not given.has("factory"):
            raise InputError('model is of kind "python", so it needs factory = "file.py:function".')
        return given

    def module(self, setting: Setting[System]) -> nn.Module:
        """Call the factory."""
        source, offered = setting.sources[self.factory], setting.system.on_request()
        return as_linen(call_factory(self.factory, source, self.args or {}, offered))
