"""The keys of `[evolve]`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from vmc.config import paths
from vmc.config.coefficients import names_in, number_in
from vmc.config.control_tables import AlgorithmTable
from vmc.config.fields import AnyCase, FilePath, Integer, NonNegative, Positive, Table
from vmc.config.term_table import TermList
from vmc.io.text import Json

MOST_TIMES = 10_000
_RAMP_KEYS = {"times", "values"}
# They say what the sites are, or which of their states count.
_KEYS_OF_THE_SPACE = (
    *("kind", "lattice", "site", "s", "n_max", "n_sites", "walkers", "n_states", "dissipation"),
    *("total_sz", "n_up", "n_down", "n_particles", "n_fermions"),
)


class OtherRun(Table):
    """A start from the state of a run."""

    run: FilePath
    """The folder or the checkpoint of the run whose state is the start."""


def _form_of_start(value: object) -> str:
    forms: dict[type, str] = {str: "<name>", list: "<configuration>"}
    return forms.get(type(value), "<run>")


StartKey = Annotated[
    Annotated[Literal["ground", "x", "z", "neel"], AnyCase, Tag("<name>")]
    | Annotated[list[Integer], Tag("<configuration>")]
    | Annotated[OtherRun, Tag("<run>")],
    Discriminator(_form_of_start),
]


def _is_a_ramp(value: Json) -> bool:
    return isinstance(value, dict) and not _RAMP_KEYS.isdisjoint(value)


def ramps(value: Json, key: str) -> Iterator[tuple[str, dict[str, Json]]]:
    """Yield each ramp within a value, with its dotted key."""
    if _is_a_ramp(value):
        yield key, value
    elif isinstance(value, dict):
        for name, entry in value.items():
            yield from ramps(entry, f"{key}.{name}")
    elif isinstance(value, list):
        for number, entry in enumerate(value):
            yield from ramps(entry, f"{key}[{number}]")


def _read(value: Json) -> Json:
    """A complex number is written as text."""
    return number_in(value) if isinstance(value, str) else value


def at_time(value: Json, time: float) -> Json:
    """Return a value with a number in place of each ramp, which is flat beyond its ends."""
    if _is_a_ramp(value):
        found = complex(np.interp(time, value["times"], [*map(_read, value["values"])]))
        return str(found) if found.imag else found.real
    if isinstance(value, dict):
        return {name: at_time(entry, time) for name, entry in value.items()}
    return [at_time(entry, time) for entry in value] if isinstance(value, list) else value


def _fault_of(ramp: dict[str, Json]) -> str | None:
    def are_numbers(entries: Json, may_be_text: bool) -> bool:
        if not (isinstance(entries, list) and entries):
            return False
        numbers = map(_read, entries) if may_be_text else entries
        return all(type(e) in (int, float, complex) and abs(e) < 1e100 for e in numbers)

    if ramp.keys() != _RAMP_KEYS or not all(are_numbers(ramp[k], k == "values") for k in ramp):
        return "needs `times` and `values` alone, each a list of finite numbers"
    times = ramp["times"]
    if len(times) != len(ramp["values"]) or len(times) > MOST_TIMES:
        return f"needs as many `times` as `values`, and at most {MOST_TIMES:,}"
    if times[0] < 0 or any(later <= earlier for earlier, later in itertools.pairwise(times)):
        return "needs `times` that rise, from 0 or later"
    return None


class EvolveTable(AlgorithmTable):
    """Real-time evolution."""

    fixed_keys: ClassVar = ("start", "system", "kick")
    budget_keys: ClassVar = ("time",)
    takes_warm_starts: ClassVar = False
    is_needed_to_load: ClassVar = True

    start: StartKey = "ground"
    """The state at t = 0: `ground`, `x`, `z`, `neel`, a configuration, or another run."""
    kick: TermList | None = None
    """Terms on single sites, whose sum K is Hermitian. The start is then exp(iK) psi."""
    system: dict[str, Json] | None = None
    """The keys of `[system]` that differ from t = 0 on. Any number may be a ramp."""
    time: Positive
    """When the evolution ends."""
    measure_every: Positive | None = None
    """The time between two measurements. If left out, a tenth of `time`, or less after a kick."""
    tolerance: Annotated[Positive, Field(le=0.1)] | None = None
    """A step's error, over the angle by which it turns psi: 0.002, or 0.0005 for `amplitudes`."""
    step: Positive | None = None
    """A fixed time step, in place of adaptive ones."""
    cutoff: Annotated[Positive, Field(lt=1)] | None = None
    """The least shift of S, as a share of its largest eigenvalue: 1e-12."""
    least_signal: NonNegative | None = None
    """The signal-to-noise ratio at which a direction of S counts half: 1, or 0 for a sum."""
    trusted_bound: Positive = 0.2
    """The angle to the exact state beyond which the results are not trusted."""

    @field_validator("system")
    @classmethod
    def _with_absolute_paths(cls, value: Json, info: ValidationInfo) -> Json:
        return paths.from_folder((info.context or {}).get("folder", Path.cwd()), value, "system")

    @model_validator(mode="after")
    def _sound_times(self) -> Self:
        for key, ramp in ramps(self.system, "evolve.system"):
            if fault := _fault_of(ramp):
                raise ValueError(f"has a ramp, {key}, that {fault}")
        if self.time > MOST_TIMES * (self.measure_every or self.time):
            raise ValueError(f"would measure more than {MOST_TIMES:,} times. Raise measure_every")
        return self

    @property
    def needs_an_earlier_run(self) -> bool:
        return self.start == "ground"

    @property
    def kinks(self) -> list[float]:
        """The times of all ramps."""
        return sorted({float(t) for _, ramp in ramps(self.system, "") for t in ramp["times"]})

    def system_at(self, time: float, before: dict[str, Json]) -> dict[str, Json]:
        """Return `[system]` at a time. Its lattice and its parameters change key by key."""
        changes = at_time(self.system or {}, time)
        for key in ("lattice", "parameters"):
            if isinstance(changes.get(key), dict):
                changes[key] = before.get(key, {}) | changes[key]
        return {**before, **changes}

    def unused_parameters(self, before: dict[str, Json]) -> list[str]:
        """Return those that it changes, although no term of the Hamiltonian has them."""
        changed, used = (self.system or {}).get("parameters"), names_in(self.system_at(0, before))
        return [name for name in changed if name not in used] if isinstance(changed, dict) else []

    @property
    def keys_of_the_space(self) -> list[str]:
        """The keys of `system` that must stay as they are."""
        return [key for key in self.system or {} if key in _KEYS_OF_THE_SPACE]
