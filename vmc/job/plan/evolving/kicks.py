"""A start exp(iK) psi, for a sum K of terms on single sites, and the response that follows it."""

import jax.numpy as jnp
import numpy as np
from scipy.integrate import trapezoid
from scipy.sparse.linalg import expm_multiply

from vmc.config.schema import Config
from vmc.config.term_table import TermTable
from vmc.errors import InputError
from vmc.io.text import Json
from vmc.kinds.known_states import KnownState, listed_state
from vmc.kinds.models.amplitudes import MOST_AMPLITUDES
from vmc.operators.matrices import matrix_of
from vmc.operators.terms import Terms
from vmc.spaces.base import is_local
from vmc.systems.base import System
from vmc.systems.terms.placing import Placing, keeps_sums

NAME = "kick"
"""That of <K> among the observables."""
# The Gaussian window has fallen by so many of its widths at the last time.
_WIDTHS = 3.0
_FREQUENCIES_IN_A_WIDTH, _MOST_FREQUENCIES = 8, 2048


def kick_of(entries: list[TermTable], system: System) -> Terms:
    """Return K, or say why it is no kick."""
    if (sites := system.any_sites) is None:
        raise InputError("evolve.kick: terms need a system of spins, bosons or fermions on sites.")
    placing = Placing(sites, system.graph, system.parameters)
    kick = placing.operator(entries, "evolve.kick")
    if wide := [k for k, each in enumerate(placing.placed) if np.ptp(each.rows, axis=1).any()]:
        raise InputError(
            f"evolve.kick[{wide[0]}] acts on several sites, but a kick's terms have one."
        )
    if not (kick.is_hermitian and any(kick.strings)):
        raise InputError(
            "evolve.kick must be Hermitian, and not 0. Set hc = true, or add its conjugate."
        )
    return kick


def require_possible(kick: Terms, system: System) -> None:
    """Refuse a kick that leaves the sector, or whose state would take too long to list."""
    if is_local(system.space) and not keeps_sums(kick, system.space):
        raise InputError(
            f"evolve.kick does not conserve the sector of [system], which is {system.space}. Kick "
            "along z, or use [spectrum], which serves such operators."
        )
    if not kick.rows.are_diagonal[0] and system.space.n_states > MOST_AMPLITUDES:
        raise InputError(
            f"evolve.kick: one that is not diagonal is limited to {MOST_AMPLITUDES:,} states. Name "
            "the axes so that it acts along z."
        )


def with_its_observable(config: Config, entries: list[TermTable]) -> Config:
    """Return the config that also measures K."""
    operators = config.measure.operators or {}
    if operators.get(NAME, entries) != entries:
        raise InputError(
            f"measure.operators.{NAME}: that name belongs to evolve.kick. Choose another."
        )
    return config.updated(measure=config.measure.updated(operators=operators | {NAME: entries}))


def kicked(state: KnownState, kick: Terms, system: System) -> KnownState:
    """Return exp(iK) psi. A model still starts from the parameters of psi."""
    if not kick.rows.are_diagonal[0]:
        x = system.space.all_states()
        amplitudes = expm_multiply(1j * matrix_of(kick, x, x), state.amplitudes(x))
        return listed_state(system, x, np.log(amplitudes + 0j))._replace(params=state.params)
    if state.configuration is not None:
        return state  # A basis state only takes a phase.
    before = state.log_amplitudes
    return state._replace(log_amplitudes=lambda x: before(x) + 1j * kick.diagonal(jnp.asarray(x)))


def response(series: dict[str, Json]) -> dict[str, Json]:
    """Return sum_n |<n|K|0>|^2 delta(omega - E_n + E_0), broadened by a Gaussian.

    To first order in K, <K(t)> - <K(0)> = 2 sum_n |<n|K|0>|^2 sin (E_n - E_0) t.
    """
    times = np.array(series["time"])
    means, errors = (np.array(series["observables"][NAME][key], float) for key in ("mean", "error"))
    width, highest = _WIDTHS / times[-1], np.pi / np.diff(times).max()
    count = min(round(_FREQUENCIES_IN_A_WIDTH * highest / width), _MOST_FREQUENCIES)
    omega = np.linspace(0, highest, count + 1)
    spans = trapezoid(np.eye(len(times)), times)
    kernel = np.sin(np.outer(omega, times)) * np.exp(-((width * times) ** 2) / 2) * spans / np.pi
    kernel[:, 0] -= kernel.sum(axis=1)
    found = {"mean": (kernel @ means).tolist(), "error": np.sqrt(kernel**2 @ errors**2).tolist()}
    return found | {"omega": omega.tolist(), "broadening": width}
