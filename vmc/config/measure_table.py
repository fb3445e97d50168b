"""The `[measure]` table: what is measured after the optimisation, and how well."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Tag

from vmc.config import kinds
from vmc.config.fields import AnyCase, Count, Factory, FilePath, Integer, OneOrMany, Positive, Table
from vmc.config.term_table import TermList
from vmc.io.text import Json


def _american(name: Json) -> Json:
    return "magnetization" if name == "magnetisation" else name


Observable: Any = Literal[*kinds.OBSERVABLES.names]


def _by_name(value: Json) -> Json:
    return value if isinstance(value, dict) else {"energy": value}


_Operator = Annotated[
    Annotated[Factory, Tag("<factory>")] | Annotated[TermList, Tag("<terms>")],
    Discriminator(lambda value: "<terms>" if isinstance(value, list) else "<factory>"),
]


class Measure(Table):
    """`[measure]`"""

    n_samples: Count | None = None
    """Samples of each state: about a tenth of the run's, or at most 2^26 with a target error."""
    target_error: Annotated[dict[str, Positive], BeforeValidator(_by_name)] | None = None
    """Stops once these errors are reached: the energy's, or a table by name."""
    observables: (
        Annotated[list[Annotated[Observable, BeforeValidator(_american), AnyCase]], OneOrMany]
        | None
    ) = None
    """The built-in observables to measure."""
    region: Annotated[list[Integer], OneOrMany] | None = None
    """The sites for `renyi2`, or else the first half. Giving it asks for that."""
    fidelity_with: FilePath | None = None
    """A run or a checkpoint on the same space. Giving it asks for `fidelity`."""
    lanczos_samples: Count | None = None
    """Samples for `lanczos`. Each costs a local energy at every connected configuration."""
    operators: dict[str, _Operator] | None = None
    """Your own observables by name: a list of terms, or "file.py:function"."""
