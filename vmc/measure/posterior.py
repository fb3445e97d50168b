"""Parameters from the posterior of a fit, by blackjax's No-U-Turn sampler."""

import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.io.text import Json
from vmc.objectives.fit import Amplitudes, Fit
from vmc.parallel.communicator import Communicator
from vmc.phase import Page, Phase, Report
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Params, Wavefunction

_MOST_DOUBLINGS = 7
_TUNED = ("step_size", "inverse_mass_matrix")


def require_blackjax() -> None:
    """Refuse a posterior before the fit starts."""
    if importlib.util.find_spec("blackjax") is None:
        raise InputError("fit.posterior_samples needs blackjax: install vmc[posterior].")


def log_posterior(
    psi: Wavefunction, batch: Batch, precision: float, prior: float, comm: Communicator
) -> Callable[[Array], Array]:
    """Return theta -> -precision loss / 2 - |theta|^2 / (2 prior^2), over real coordinates."""
    coordinates = Coordinates(psi.params, "complex")
    fit = Fit(Amplitudes(), comm, penalty=1 / (precision * prior**2))

    def value_and_slope(point: Array) -> tuple[Array, Array]:
        at = psi.replace(params=coordinates.unravel(point))
        losses = fit.local_values(at, batch)
        loss = batch.mean(losses, comm).squeeze() + fit.penalty * point @ point
        slope = coordinates.ravel(fit.force(at, batch, losses, comm, {}).gradient)
        # All ranks run one chain, and must agree to the bit on where a trajectory ends.
        return comm.broadcast((-precision / 2 * loss, -precision / 2 * slope))

    # A derivative through a collective would be that of this rank's rows alone.
    function = jax.custom_vjp(lambda point: value_and_slope(point)[0])
    function.defvjp(value_and_slope, lambda slope, cotangent: (cotangent * slope,))
    return function


class Draws(NamedTuple):
    """A chain so far."""

    tuned: dict[str, np.ndarray]
    points: list[Array]
    """The end of the warm-up, and then the draws."""
    infos: list[list[float]]
    """The acceptance of each draw, and whether it has diverged."""


class Posterior(Phase[Draws]):
    """A chain that starts from psi's parameters."""

    name = "posterior"

    def __init__(
        self,
        psi: Wavefunction,
        log_density: Callable[[Array], Array],
        n_draws: int,
        n_warm_up: int,
        key: Array,
    ) -> None:
        import blackjax

        self._coordinates = Coordinates(psi.params, "complex")
        warm_key, key = jax.random.split(key)
        limit, self._keys = {"max_num_doublings": _MOST_DOUBLINGS}, jax.random.split(key, n_draws)
        adaptation = blackjax.window_adaptation(blackjax.nuts, log_density, **limit)
        warm_up = jax.jit(lambda point: adaptation.run(warm_key, point, n_warm_up)[0])
        self._warm_up = lambda: warm_up(self._coordinates.ravel(psi.params))

        def step(key: Array, point: Array, tuned: dict[str, Array]) -> Any:
            nuts = blackjax.nuts(log_density, **limit, **tuned)
            return nuts.step(key, nuts.init(point))

        self._step = jax.jit(step)

    def init(self) -> Draws:
        state, settings = self._warm_up()
        return Draws({name: np.asarray(settings[name]) for name in _TUNED}, [state.position], [])

    def is_over(self, state: Draws) -> bool:
        return len(state.infos) >= len(self._keys)

    def step(self, state: Draws, seconds_left: float) -> tuple[Draws, Report]:
        tuned, points, infos = state
        new, info = self._step(self._keys[len(infos)], points[-1], tuned)
        infos = [*infos, [float(info.acceptance_rate), float(info.is_divergent)]]
        total = len(self._keys)
        report = Report(f"Posterior: {len(infos)} of {total} draws", total - len(infos))
        return Draws(tuned, [*points, new.position], infos), report

    def page(self, state: Draws) -> Page:
        return Page(state.infos, state.tuned | {"points": np.array(state.points)})

    def restored(self, page: Page) -> Draws:
        tuned = {name: page.arrays[name] for name in _TUNED}
        return Draws(tuned, [*page.arrays["points"]], page.notes)

    def result(self, state: Draws) -> tuple[list[Params], dict[str, Json]]:
        """Return the parameters that were drawn, and how well that went."""
        acceptance, divergent = np.mean(state.infos, axis=0).tolist()
        draws = [*map(self._coordinates.unravel, state.points[1:])]
        return draws, {"acceptance": acceptance, "divergent": divergent}
