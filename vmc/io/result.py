"""result.json, and its form in Python."""

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmc.stats import Stats

FORMAT = 1


@dataclass(frozen=True)
class Member:
    """The energy of one (system, state) pair."""

    system: int
    state: int
    energy: Stats


@dataclass(frozen=True)
class Result:
    """What a run found: the fields of result.json, and the folder that holds it."""

    status: str
    steps: int
    n_ranks: int
    collectives: str
    kernels: str
    n_parameters: int
    energy: Stats
    acceptance: float
    members: list[Member]
    observables: dict[str, Any]
    warnings: list[str]
    output: Path

    def to_json(self) -> str:
        """Return strict JSON, with null for a number that is not finite."""
        fields = dataclasses.asdict(self)
        del fields["output"]
        return json.dumps({"format": FORMAT} | _strict(fields), indent=2, allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, text: str, output: Path) -> "Result":
        """Invert `to_json`."""

        def stats(fields: dict[str, Any]) -> Stats:
            return Stats(**{key: math.nan if v is None else v for key, v in fields.items()})  # type: ignore[arg-type]

        fields = json.loads(text)
        del fields["format"]
        fields["energy"] = stats(fields["energy"])
        fields["members"] = [
            Member(**m | {"energy": stats(m["energy"])}) for m in fields["members"]
        ]
        return cls(**fields, output=output)


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_strict(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
