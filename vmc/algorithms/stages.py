"""Trains a projected model on ever larger subgroups, since the early steps need no precision."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from vmc.algorithms.base import Outcome, TrainState
from vmc.algorithms.descent import Descent
from vmc.algorithms.schedules import Progress
from vmc.models.projection import subprojections
from vmc.parallel.communicator import PyTree
from vmc.parallel.compile_time import compiling_seconds, working_seconds
from vmc.parallel.compiling import Call, compile_side_by_side
from vmc.samplers.base import SamplerState
from vmc.wavefunction.force import Controls
from vmc.wavefunction.psi import Ansatz, Wavefunction

_FEWEST_STEPS = 4


@functools.lru_cache(maxsize=16)
def _stages(ansatz: Ansatz) -> list[tuple[Ansatz, np.ndarray]]:
    """Return each stage's ansatz and images: always the same objects, which compile once."""
    parts = subprojections(ansatz.model)
    return [(dataclasses.replace(ansatz, model=model), images) for model, images in parts]


def _at_stage(psi: Wavefunction, number: int) -> Wavefunction:
    if number >= len(stages := _stages(psi.ansatz)):
        return psi
    ansatz, images = stages[number]
    weights = np.asarray(psi.model_state["sector"]["weights"])[images]
    model_state = psi.model_state | {"sector": {"weights": jnp.asarray(weights)}}
    return Wavefunction(ansatz, psi.params, model_state)


def _n_images(psi: Wavefunction) -> int:
    return len(psi.model_state["sector"]["weights"])


class _Timing(NamedTuple):
    """What the steps so far say of the later stages."""

    images_by_stage: list[int]
    n_images: int
    of_an_image: float
    """The seconds of a step, for each of its images."""
    compiling: float
    """The seconds in which a stage compiles."""


class StagedDescent(Descent):
    """A step costs as many images as its subgroup has. The train state always holds the full psi.

    The control `symmetry_stage` rises from 0 to 1. The subgroups share that way equally.
    """

    _last_step: _Timing | None = None

    def init(self, psi: Wavefunction, walkers: SamplerState | None = None) -> TrainState:
        """New chains settle on the first stage's projection, where their first steps are."""
        if walkers is None:
            walkers = self.chains.burn_in(_at_stage(psi, 0), self.chains.scatter())
        return super().init(psi, walkers)

    def calls(self, psi: Wavefunction) -> Iterator[Call]:
        """Yield the programs of the first stage. A short run may never reach the others."""
        return super().calls(_at_stage(psi, 0))

    def controls(self, progress: Progress) -> dict[str, float]:
        """Enter no stage of which the time left would not hold the compiling and a few steps."""
        controls = super().controls(progress)
        if (last := self._last_step) is not None:
            most = (progress.seconds_left - last.compiling) / _FEWEST_STEPS / last.of_an_image
            highest = np.searchsorted(last.images_by_stage[1:], most, "right")
            if highest < (n_stages := len(last.images_by_stage) - 1):
                limit = (highest + 0.5) / n_stages
                controls["symmetry_stage"] = min(controls["symmetry_stage"], limit)
        return controls

    def memory(self, psi: Wavefunction) -> dict[str, PyTree]:
        """A run that is extended keeps the stage that it has reached."""
        return super().memory(psi) | {"symmetry_stage": np.zeros(())}

    def step(self, state: TrainState, controls: Controls, index: int) -> Outcome:
        """Take a step of the current stage's projection."""
        psi, memory, stages = state.psi, dict(state.memory), _stages(state.psi.ansatz)
        reached = max(float(memory.pop("symmetry_stage")), float(controls["symmetry_stage"]))
        trained = _at_stage(psi, int(reached * len(stages)))
        working, compiling = working_seconds(), compiling_seconds()
        if self._last_step and self._last_step.n_images != _n_images(trained):
            compile_side_by_side(super().calls(trained), self.chains.comm.world)
        new, metrics, is_finite = super().step(
            state.replace(psi=trained, memory=memory), controls, index
        )
        working, compiling = working_seconds() - working, compiling_seconds() - compiling
        compiling = max(compiling, self._last_step.compiling if self._last_step else 0)
        working, compiling = self.chains.comm.world.largest(working, compiling)
        counts = [*(len(images) for _, images in stages), _n_images(psi)]
        self._last_step = _Timing(
            counts, _n_images(trained), working / _n_images(trained), compiling
        )
        sector = {"sector": psi.model_state["sector"]}
        new = new.replace(
            psi=psi.replace(params=new.psi.params, model_state=new.psi.model_state | sector),
            memory=new.memory | {"symmetry_stage": np.asarray(reached)},
        )
        return Outcome(new, metrics | {"n_images": _n_images(trained)}, is_finite)
