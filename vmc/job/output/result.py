"""result.json, and its form in Python."""

import dataclasses
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, TypeAdapter

from vmc.config import kinds
from vmc.io import files
from vmc.io.text import Json
from vmc.parallel.world import World
from vmc.stats import Stats

FORMAT = 1
# These are None in a result that lacks them.
_SECTIONS = "fit", "held_out", "mean_field", "evolution", "spread", "stages", "scan"
StoredStats = Annotated[
    Stats,
    BeforeValidator(lambda fields: {k: math.nan if v is None else v for k, v in fields.items()}),
]


@dataclass(frozen=True)
class Member:
    """The energy of one (system, state) pair."""

    system: int
    state: int
    energy: StoredStats
    member: int = 0
    """The member's index in the metrics and for `vmc.load`. Only `state` goes by the energy."""
    observables: dict[str, Json] = dataclasses.field(default_factory=dict)


class Verdict(NamedTuple):
    """How a run has judged itself. Whatever shows a result takes this, and judges nothing."""

    warnings: list[str]
    convergence: dict[str, Json] | None = None

    @classmethod
    def of(cls, fields: Mapping[str, Json]) -> "Verdict":
        """Return the verdict in the contents of a result.json, or in the entry of a point."""
        return cls(list(fields["warnings"]), fields.get("convergence"))

    @property
    def converged(self) -> bool | None:
        """None for a run that has no such goal, as an evolution."""
        return (self.convergence or {}).get("converged")

    @property
    def is_sound(self) -> bool:
        """Whether the run has no doubt of its numbers."""
        return self.converged is not False and not self.warnings

    def wants_more_steps(self, share: float) -> bool:
        """Return whether an observable still moves, or the energy is beyond a share of its goal."""
        found = self.convergence
        return found is not None and bool(
            found["doubtful"] or found["distance"] > share * found["tolerance"]
        )


@dataclass(frozen=True)
class Result:
    """What a run found: the fields of result.json, and the folder that holds it."""

    status: str
    steps: int
    n_ranks: int
    collectives: str
    kernels: str
    n_parameters: int
    energy: StoredStats
    acceptance: float
    members: list[Member]
    observables: dict[str, Json]
    warnings: list[str]
    output: Path
    system: str | None = None
    """The system, in words."""
    size: int | None = None
    """The number of sites, orbitals or atoms."""
    sector: dict[str, Json] | None = None
    """The charges that were fixed, and the labels of the symmetry, by their keys in a config."""
    geometry: dict[str, Json] | None = None
    """The lattice: its size, its sites' positions, and the sites of each term."""
    seed: int | None = None
    version: str | None = None
    """The version of vmc which measured it."""
    seconds: float | None = None
    """From the launch to the result, over all jobs."""
    n_samples: int = 0
    """The samples of the final measurement, for each member."""
    is_exact_sum: bool | None = None
    """Whether the measurement summed over all states, and so has no sampling error."""
    variance_error: float | None = None
    """The error of `energy.variance`."""
    units: dict[str, str] | None = None
    """The units of the `energy` and of the `observables`."""
    cost: StoredStats | None = None
    """For a steady state, <L^H L>."""
    systems: list[dict[str, Json]] | None = None
    """What tells several systems apart: a `name`, and a `coordinate` to plot them along."""
    stopped_by: str | None = None
    """The rule, or "callback", that ended the optimisation before its budget."""
    convergence: dict[str, Json] | None = None
    """Whether the energy has `converged`, its likely `distance`, `tolerance` and `v_score`."""
    sections: dict[str, Json] = dataclasses.field(default_factory=dict)
    """What an algorithm, a physics or a follow-up adds. Each is also an attribute."""

    def __getattr__(self, name: str) -> Json:
        sections = vars(self).get("sections", {})
        if name not in (*sections, *_SECTIONS, *kinds.FOLLOW_UPS.names):
            raise AttributeError(f"A result has no '{name}'.")
        return sections.get(name)

    def with_sections(self, **sections: Json) -> "Result":
        """Return the result with further sections, or without those that are None."""
        kept = {name: each for name, each in (self.sections | sections).items() if each is not None}
        return dataclasses.replace(self, sections=kept)

    def with_warnings(self, more: list[str]) -> "Result":
        """Return the result with further warnings. With any, it no longer counts as converged."""
        belied = self.convergence and self.convergence | {"converged": False}
        convergence = belied if more else self.convergence
        return dataclasses.replace(self, warnings=self.warnings + more, convergence=convergence)

    @property
    def verdict(self) -> Verdict:
        """Whether the run has converged, and its warnings."""
        return Verdict(self.warnings, self.convergence)

    def as_dict(self) -> dict[str, Json]:
        """Return the contents of result.json, with None for a number that is not finite."""
        fields = json.loads(_RESULTS.dump_json(self, exclude={"output"}, exclude_none=True))
        sections = fields.pop("sections")
        return fields | sections

    def to_json(self) -> str:
        """Return strict JSON."""
        return json.dumps({"format": FORMAT} | self.as_dict(), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str, output: Path) -> "Result":
        """Invert `to_json`."""
        fields, own = json.loads(text), {"format", *(f.name for f in dataclasses.fields(cls))}
        sections = {name: each for name, each in fields.items() if name not in own}
        return _RESULTS.validate_python(fields | {"output": output, "sections": sections})


_RESULTS = TypeAdapter(Result)


def read_result(folder: Path, step: int, ranks: World) -> Result | None:
    """Return the result of a run that has finished at this step, if it can be read back."""

    def read() -> str:
        with suppress(OSError, ValueError):
            return (folder / files.RESULT).read_text()
        return ""

    text = ranks.from_root(read)
    with suppress(ValueError, AttributeError, TypeError):
        result = Result.from_json(text, folder)
        return result if (result.status, result.steps) == ("finished", step) else None
    return None
