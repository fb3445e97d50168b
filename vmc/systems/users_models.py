"""A model from a user's own file."""

from typing import ClassVar

from flax import linen as nn

from vmc.config.fields import Factory
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.io.text import Json
from vmc.models.nnx_bridge import as_linen
from vmc.systems.base import System
from vmc.systems.kinds import ModelKind, Setting


class PythonModelKind(ModelKind[System]):
    """Any flax module."""

    is_built_in: ClassVar = False

    factory: Factory
    args: dict[str, Json] | None = None

    @classmethod
    def suits(cls, system: System) -> bool:
        return True

    @classmethod
    def defaults(cls, given: Model, setting: Setting[System]) -> Model:
        if not given.has("factory"):
            raise InputError('model is of kind "python", so it needs factory = "file.py:function".')
        return given

    def module(self, setting: Setting[System]) -> nn.Module:
        source, offered = setting.sources[self.factory], setting.system.on_request()
        return as_linen(call_factory(self.factory, source, self.args or {}, offered))
