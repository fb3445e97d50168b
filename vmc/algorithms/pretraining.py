"""Fits a new model to a mean field's orbitals, before its energy is minimised."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import optax
from jax import Array

from vmc.algorithms import schedules
from vmc.algorithms.base import TrainState
from vmc.algorithms.descent import Descent, UpdateRule
from vmc.algorithms.driver import Budget, Training
from vmc.models.molecules.determinants import Determinants
from vmc.objectives.fit import Fit
from vmc.phase import Journal, Page, Report
from vmc.preconditioners.base import Preconditioner
from vmc.samplers.chains import Chains
from vmc.spaces.gaussians import Gaussians
from vmc.spaces.molecule import MoleculeSpace
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True, eq=False)
class OrbitalTarget:
    """What a fit compares a model's orbitals with."""

    space: MoleculeSpace
    orbitals: Gaussians

    def __call__(self, x: Array) -> Array:
        """Return [n, electrons, orbitals], with 0 for an orbital of the other spin."""
        is_up = np.arange(self.space.n_fermions) < self.space.n_up
        return (is_up[:, None] == is_up) * self.orbitals(*self.space.split(x))

    def deviations(self, psi: Wavefunction, x: Array, labels: None) -> Array:
        """Return the model's orbitals less these, [n, determinants, electrons, orbitals]."""
        matrices, _ = psi.ansatz.model.apply(psi.variables, x, method=Determinants.orbitals)
        return matrices - self(x)[:, None]

    def losses(self, *_: object) -> Callable[[Array], Array]:
        return lambda deviations: (deviations**2).sum(axis=3).mean(axis=(1, 2))


class Pretraining(Training):
    """So many steps of Adam on the orbitals, which `limits` trims."""

    name = "pre-training"

    def __init__(
        self,
        psi: Wavefunction,
        chains: Chains,
        target: OrbitalTarget,
        limits: optax.GradientTransformation,
        n_steps: int,
        journal: Journal,
    ) -> None:
        page, self._say, self._n_steps = journal.stored(self.name), journal.say, n_steps
        # Degenerate orbitals could come out otherwise in each job.
        self._coefficients = page.arrays["orbitals"] if page else target.orbitals.coefficients
        orbitals = target.orbitals._replace(coefficients=self._coefficients)
        fit = Fit(OrbitalTarget(target.space, orbitals), chains.comm)
        rate = {"learning_rate": schedules.ramp("cosine", 1e-2, 1e-3)}
        adam = optax.chain(optax.scale_by_adam(), limits)
        descent = Descent(chains, fit, UpdateRule(Preconditioner(), adam, rate))
        super().__init__(descent, descent.init(psi, page and chains.scatter()), Budget(n_steps))

    def step(self, state: TrainState, seconds_left: float) -> tuple[TrainState, Report]:
        state, _ = super().step(state, seconds_left)
        line = f"Pre-training, step {state.step}/{self._n_steps}: loss {self.metrics['loss']:.3e}"
        if state.step in (1, self._n_steps):
            self._say(line)
        if state.step < self._n_steps and seconds_left <= 0:
            self._say(f"{line}. It ends here, to keep to run.max_minutes.")
            self._is_stopped = True
        return state, Report(line, self._n_steps - state.step)

    def page(self, state: TrainState) -> Page:
        return Page(None, {**super().page(state).arrays, "orbitals": self._coefficients})
