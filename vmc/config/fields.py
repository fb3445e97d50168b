"""The types of config values, as forgiving as they can be without guessing."""

import functools
import operator
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from vmc.errors import InputError, suggest

# What Linux file systems take.
_LONGEST_NAME = 255


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def absolute(value: str, info: ValidationInfo) -> str:
    """Return a path that starts from the config's folder."""
    if not value.strip() or "\0" in value:
        raise ValueError("must be a path")
    # A stored run's paths are absolute, and stay what they are.
    if not os.path.isabs(value) and re.search(r"\$(\{|[A-Z_]\w*(/|$))", value):
        raise ValueError("holds a variable, which only a shell expands. Give the path by --set")
    if re.match(r"~[\w.-]+/", expanded := os.path.expanduser(value)):
        raise ValueError("starts from the home of a user who is not known here")
    if max(map(len, os.fsencode(value).split(b"/"))) > _LONGEST_NAME:
        raise ValueError(f"has a name of more than {_LONGEST_NAME} bytes")
    return str((info.context or {}).get("folder", Path.cwd()) / expanded)


def _absolute_factory(value: str, info: ValidationInfo) -> str:
    file, _, function = value.rpartition(":")
    if not (file and function.strip().isidentifier()):
        raise ValueError('must have the form "file.py:function"')
    return f"{absolute(file, info)}:{function.strip()}"


AnyCase = BeforeValidator(_lower)
OneOrMany = BeforeValidator(_listed)
Integer = Annotated[int, Field(ge=-(10**12), le=10**12), BeforeValidator(_whole)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_whole)]
Width = Annotated[Count, Field(le=2**16)]
Depth = Annotated[Count, Field(le=256)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
FilePath = Annotated[str, AfterValidator(absolute)]
Factory = Annotated[str, AfterValidator(_absolute_factory)]


class Table(BaseModel):
    """A table of the config. A value of None is one that the user left out."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object, info: ValidationInfo) -> object:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise unknown_key(key, cls.model_fields)
        return data

    def updated(self, **values: object) -> Self:
        """Return a copy with these values."""
        return self.model_copy(update=values)

    def filled(self, **defaults: object) -> Self:
        """Return a copy with these values wherever the user gave none."""
        missing = (key for key in defaults if getattr(self, key, None) is None)
        return self.updated(**{key: defaults[key] for key in missing if defaults[key] is not None})


def unknown_key(key: object, known: Iterable[str]) -> PydanticCustomError:
    """Return the error for a key that no table has."""
    context = {"key": key, "cure": suggest(str(key), known)}
    return PydanticCustomError("unknown_key", "is not a known key. {cure}", context)


def require_whole_heads(heads: int, width: int) -> None:
    """Refuse attention whose heads would differ in width."""
    if width % heads:
        raise InputError(f"model.heads = {heads} must divide model.width = {width}.")


def by_kind(tables: Mapping[str, object], plain: object = None) -> Any:
    """Return the type of a table that its `kind` selects, or else of a `plain` value."""

    def kind_of(value: object) -> str | None:
        if not isinstance(value, dict | Table):
            return None if plain is None else "<plain>"
        kind = value.get("kind") if isinstance(value, dict) else getattr(value, "kind", None)
        return None if kind is None else f"<{str(kind).strip().lower()}>"

    choices = {**tables} if plain is None else {**tables} | {"plain": plain}
    tagged: list[Any] = [Annotated[table, Tag(f"<{kind}>")] for kind, table in choices.items()]
    return Annotated[functools.reduce(operator.or_, tagged), Discriminator(kind_of)]
