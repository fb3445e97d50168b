"""A table whose kind may still be open, as `[model]` is until the system is known."""

import functools
import itertools
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import ConfigDict, ValidationInfo, create_model, model_validator
from pydantic_core import PydanticCustomError

from vmc.config.fields import AnyCase, Table, unknown_key
from vmc.config.kinds import Registry
from vmc.errors import suggest

T = TypeVar("T")
KindTable = TypeVar("KindTable", bound=Table)


def checked_kind(name: object, registry: Registry) -> str:
    """Return the name as the registry spells it."""
    if (known := str(name).strip().lower()) not in registry.names:
        context = {"key": "kind", "name": repr(name), "cure": suggest(str(name), registry.names)}
        raise PydanticCustomError("unknown_key", "cannot be {name}. {cure}", context)
    return known


@functools.cache
def _table_of_one_key(table: type[Table], key: str) -> type[Table]:
    field = table.model_fields[key]
    definition: dict[str, Any] = {key: (field.annotation, field)}
    return create_model(table.__name__, __base__=Table, **definition)


class Choices(Table):
    """The keys that all kinds share, and beside them any key of any kind."""

    model_config = ConfigDict(extra="allow")
    registry: ClassVar[Registry]

    kind: Annotated[str, AnyCase] | None = None
    """Which kind it is. Its own keys stand beside these."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object, info: ValidationInfo) -> object:
        """Check each key as the named kind would, or else as the first kind that has it."""
        if not isinstance(data, dict):
            return data
        named = []
        if "kind" in data:
            named = [*cls.registry.tables(checked_kind(data["kind"], cls.registry))]
        checked = dict(data)
        for key in (key for key in data if key not in cls.model_fields):
            tables = itertools.chain(named, cls.registry.tables())
            owner = next((table for table in tables if key in table.model_fields), None)
            if owner is None:
                known = (name for t in (cls, *cls.registry.tables()) for name in t.model_fields)
                raise unknown_key(key, set(known))
            validate = _table_of_one_key(owner, key).model_validate
            checked[key] = getattr(validate({key: data[key]}, context=info.context), key)
        return checked

    @property
    def kinds_keys(self) -> set[str]:
        """The keys that are set, of those that only some kinds have."""
        return {key for key, value in (self.model_extra or {}).items() if value is not None}

    def has(self, key: str) -> bool:
        """Return whether a key is set."""
        return getattr(self, key, None) is not None

    def get(self, key: str, default: T) -> T:
        """Return a key's value, if it is set."""
        return getattr(self, key) if self.has(key) else default

    def as_kind(self, table: type[KindTable]) -> KindTable:
        """Return a kind's own table, once all its keys have values."""
        keys = self.kinds_keys & table.model_fields.keys()
        return table.model_validate({key: getattr(self, key) for key in keys})

    def with_only(self, table: Table) -> Self:
        """Return these choices with the keys of one kind's table, and with no other kind's."""
        return self.model_copy(update=dict.fromkeys(self.kinds_keys) | dict(table))
