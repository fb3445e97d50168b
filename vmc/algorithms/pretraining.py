"""Fits a new model to a mean field's orbitals, before its energy is minimised."""

import dataclasses
from typing import Any

import optax

from vmc.algorithms import schedules
from vmc.algorithms.descent import Loop, Metrics, TrainState
from vmc.algorithms.driver import Budget, Observer, train
from vmc.algorithms.snapshot import stored_state, whole_state
from vmc.io.journal import Journal, Page
from vmc.io.trees import named_arrays
from vmc.objectives.fit import Fit
from vmc.preconditioners.base import Identity
from vmc.samplers.chains import Chains
from vmc.wavefunction.psi import Wavefunction

_TASK = "pre-training"


def pretrained(
    psi: Wavefunction, chains: Chains, orbitals: Any, n_steps: int, journal: Journal
) -> TrainState:
    """Return the last state of a fit to `GaussianOrbitals`. All ranks must call it."""
    page = journal.stored(_TASK)
    # Degenerate orbitals could come out otherwise on each rank, and in each job.
    shared = page.arrays["orbitals"] if page else chains.comm.broadcast(orbitals.coefficients)
    target = dataclasses.replace(orbitals, coefficients=shared)
    rate = {"learning_rate": schedules.ramp("cosine", 1e-2, 1e-3)}
    loop = Loop(chains, Fit(target, chains.comm), Identity(), optax.scale_by_adam(), rate)

    class Pausing(Observer):
        def after_step(self, state: TrainState, metrics: Metrics) -> None:
            def page() -> Page:
                whole = whole_state(state, chains)
                return Page(None, named_arrays({"state": whole, "orbitals": shared}))

            journal.keep(_TASK, page)
            journal.pause(f"Pre-training, step {state.step}/{n_steps}: loss {metrics['loss']:.3e}")

    first = stored_state(page.arrays, "state", loop, psi) if page else loop.init(psi)
    return train(loop, first, Budget(n_steps), [Pausing()])
