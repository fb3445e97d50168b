"""Lattice fermions, and molecules in second quantisation."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from vmc.algorithms.descent import Loop, TrainState
from vmc.algorithms.tournament import Effort, Tournament
from vmc.config import schema
from vmc.errors import InputError
from vmc.measure.electrons import Occupations, SpinSquared
from vmc.measure.final import Findings
from vmc.measure.passes import Estimator
from vmc.models.backflow import Backflow
from vmc.models.dense_backflow import DenseBackflow
from vmc.models.slater_jastrow import MeanField, SlaterJastrow
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.samplers.excitations import ExcitationRule
from vmc.samplers.metropolis import flattened_power
from vmc.samplers.rules import HopRule
from vmc.spaces.fermions import MOST_ORBITALS_FOR_AN_INDEX
from vmc.systems import optimizers
from vmc.systems.capacity import capacity
from vmc.systems.fermions.surroundings import surroundings
from vmc.systems.fermions.system import FermionSystem, OrbitalSystem
from vmc.systems.lattices import Lattice
from vmc.systems.recipe import Recipe
from vmc.wavefunction.inspection import Outline
from vmc.wavefunction.psi import Wavefunction

_MOST_DETERMINANTS_TO_SUM = 2048
_MOST_STATES_IN_A_TABLE = 2**20
_NEGLIGIBLE_SHARE = 1e-3
# Sites times fermions. The network's last layer then has half a million weights.
_MOST_DENSE_OUTPUTS = 2048
# A run of a thousand steps sees about so many, and could not learn more of them one by one.
_STATES_WORTH_SHARING = 2**18
_DENSE_PACE = 1.6


class Fermions(Recipe):
    """Hubbard and t-V models."""

    system: FermionSystem
    models = ("backflow", "dense_backflow", "jastrow")

    def model_choice(self, given: schema.Model, run: Any) -> schema.Model:
        """Sharing weights between the sites pays only on a lattice with very many states."""
        space = self.system.space
        is_affordable = space.n_orbitals * space.n_fermions <= _MOST_DENSE_OUTPUTS
        shares = isinstance(self.system.graph, Lattice) and space.n_states > _STATES_WORTH_SHARING
        if is_affordable and not (shares or given.factory):
            given = given.filled(kind="dense_backflow")
        return super().model_choice(given, run)

    def _usual_starts(self, table: Any) -> list[MeanField]:
        starts = [MeanField(self.system.space, orbitals) for orbitals in self.system.orbitals()]
        return [start.as_full() for start in starts] if table.full_determinant else starts

    def _starts(self, table: Any) -> dict[str, MeanField]:
        """Return the starts by their names for the log."""
        named = {f"start {k}": start for k, start in enumerate(self._usual_starts(table), 1)}
        for each in self.system.multiplets() if table.full_determinant else ():
            named[f"total spin {each.spin:g}"] = MeanField(self.system.space, each.along_x[None])
        return named

    def _with_room_for_spin(self, model: Any) -> Any:
        """Only a full determinant can start in a higher multiplet. It is slower."""
        if model.full_determinant and len(self.system.space.counts) == 1:
            raise InputError("model.full_determinant is for electrons, which have two spins.")
        # A run that is stored has its determinants set, and must keep their shape.
        is_open = model.determinants is None
        if is_open and self.system.multiplets():
            return model.filled(full_determinant=True)
        return model

    def model_table(self, model: Any, sector: Any) -> Any:
        """See `Recipe`."""
        if model.kind == "jastrow":
            if model.dtype == "complex":
                raise InputError("model.dtype: the models of fermions are real. Remove the key.")
            return model.filled(init_scale=0.01)
        model = self._with_room_for_spin(model)
        if model.kind == "dense_backflow":
            model = model.filled(width=128 * capacity().width, determinants=2)
        return model.filled(
            width=32 * capacity().width,
            depth=2,
            determinants=len(self.system.orbitals()[0]),
            init_scale=0.01,
        )

    def _module(self, table: Any) -> nn.Module:
        system, start = self.system, self._usual_starts(table)[0]
        if table.kind == "jastrow":
            return SlaterJastrow(start, table.init_scale)
        sizes = table.width, table.depth, table.determinants, table.init_scale
        if table.kind == "dense_backflow":
            return DenseBackflow(start, *sizes)
        return Backflow(start, surroundings(system.graph, system.space.n_orbitals), *sizes)

    def _chains(self, table: Any, model: Any, sector: Any) -> Any:
        space = self.system.space
        if model.kind == "dense_backflow":
            # It learns each configuration for itself, so it must also see those near a node.
            table = table.filled(power=flattened_power(space.n_orbitals))
        return table.filled(rule="hop", sweep_size=space.n_fermions | 1)

    def optimizer_table(self, given: schema.Optimizer, model: Any) -> Any:
        """Spins order at far lower energies than charges, so steps must be as long as is stable."""
        scale = self.system.energy_scale / (_DENSE_PACE if model.kind == "dense_backflow" else 1)
        return optimizers.with_defaults(given, scale)

    def _rules(self) -> dict[str, Callable[[], Any]]:
        return {"hop": lambda: HopRule(self.system.space, self.system.exchange_bonds)}

    def _n_amplitudes(self, sampler: Any) -> float:
        n_samples = sampler.n_samples or self.system.space.n_states
        return n_samples * min(self.system.n_connected, (sampler.sweep_size or math.inf) * 4)

    def _is_tabulated(self, config: Any) -> bool:
        space = self.system.space
        most = min(self._n_amplitudes(config.sampler), _MOST_STATES_IN_A_TABLE)
        is_small = space.n_orbitals <= MOST_ORBITALS_FOR_AN_INDEX and space.n_states <= most
        return is_small and config.run.kernels != "general"

    def _ratio_seconds(self, config: Any, model: nn.Module, shapes: Outline) -> float:
        seconds = super()._ratio_seconds(config, model, shapes)
        if not self._is_tabulated(config):
            return seconds
        return 2 * seconds * self.system.space.n_states / self._n_amplitudes(config.sampler)

    def _gram_width(self, config: Any, model: nn.Module, shapes: Outline) -> int:
        if isinstance(model, DenseBackflow):
            return 4 * (model.depth * model.width + shapes.n_parameters // model.width)
        return super()._gram_width(config, model, shapes)

    @property
    def patience(self) -> int:
        """A backflow network takes longer to train than an RBM."""
        return 3 * super().patience

    def estimators(self) -> dict[str, Estimator]:
        """See `Recipe`."""
        space = self.system.space
        spin = {"spin_squared": SpinSquared(space)} if space.counts[1:] else {}
        return {"density": Occupations(space), **spin}

    def caveats(self, config: Any, findings: Findings) -> list[str]:
        """Warn if a single determinant of higher spin, which is an upper bound, lies lower."""
        lowest = min(m.energy.mean.real - 3 * m.energy.error for m in findings.members)
        margin = _NEGLIGIBLE_SHARE * self.system.energy_scale
        return [
            f"This is not the ground state: a determinant with a total spin of {each.spin:g} has "
            f"the energy {each.energy:.6g}. Start anew with model.full_determinant = true, or with "
            f"{2 * each.spin:g} more up than down electrons."
            for each in self.system.multiplets()
            if each.energy < lowest - margin
        ][:1]

    def prepared(self, psi: Wavefunction, config: Any) -> Wavefunction:
        """Evaluate each configuration once in a step, if they are few."""
        listed = self.system.space if self._is_tabulated(config) else None
        return psi.replace(ansatz=dataclasses.replace(psi.ansatz, listed=listed))

    def first_state(self, loop: Loop, psi: Wavefunction, config: Any) -> TrainState:
        """Try each start for a while: training hardly changes the symmetry of a state."""
        table, run = config.model, config.run
        if table.kind == "python" or config.fit or len(starts := self._starts(table)) == 1:
            return loop.init(psi)
        key = random_key(config.seed, Stream.PARAMETERS)
        search, first = self._loop_of_one_state(loop, config), psi.state(0)

        def start(name: str) -> TrainState:
            orbitals = starts[name].perturbed(key, table.determinants or 1, table.init_scale)
            # Each rank has its own rounding in a degenerate shell.
            orbitals = loop.chains.comm.broadcast(orbitals.reshape(first.params["orbitals"].shape))
            params = first.params | {"orbitals": orbitals}
            return search.init(first.replace(params=params))

        share = min((len(starts) - 1) / 5, 1)
        steps, seconds = run.steps or math.inf, 60 * (run.max_minutes or math.inf)
        effort = Effort(share * steps, share * 0.35 * seconds)
        tournament = Tournament(search, first, [*starts], start, self.yardstick)
        found = tournament.run(effort, self.inputs.journal, "starts")
        winner, seconds = found.state, min(found.seconds, effort.seconds)
        if search is loop:
            return loop.init(winner.psi, winner.chains).replace(seconds=seconds)
        # The penalty on their overlaps drives the higher states off the usual start's symmetry.
        params = jax.tree.map(lambda each, won: each.at[0].set(won), psi.params, winner.psi.params)
        return loop.init(psi.replace(params=params)).replace(seconds=seconds)

    def _loop_of_one_state(self, loop: Loop, config: Any) -> Loop:
        if self.system.n_levels == 1:
            return loop
        single = type(self)(dataclasses.replace(self.system, n_levels=1), self.inputs)
        optimizer = config.optimizer.model_copy(update={"member_weights": None})
        return Loop(
            Chains(single.sampler(config.sampler), config.seed, loop.chains.comm),
            single.objective(optimizer, config.sampler),
            single.preconditioner(optimizer),
            loop.optimizer,
            loop.schedules,
        )


class SecondQuantised(Fermions):
    """Integrals from a file. One determinant may hold nearly all the weight."""

    system: OrbitalSystem

    def model_table(self, model: Any, sector: Any) -> Any:
        """Start a space that is small enough to sum well away from Hartree-Fock.

        Close to it, amplitudes of the wrong sign are tiny, and sink to 0 rather than change sign.
        """
        if model.kind == "backflow":
            is_small = self.system.space.n_states <= _MOST_DETERMINANTS_TO_SUM
            model = self._with_room_for_spin(model)
            model = model.filled(determinants=2, init_scale=0.1 if is_small else None)
        return super().model_table(model, sector)

    def sampler_table(self, given: schema.Sampler, model: Any, sector: Any) -> Any:
        """Sum over a small space, unless the table has keys for chains."""
        is_small = self.system.space.n_states <= _MOST_DETERMINANTS_TO_SUM
        if is_small and not given.model_dump(exclude_none=True):
            given = given.filled(kind="exact")
        return super().sampler_table(given, model, sector)

    def _chains(self, table: Any, model: Any, sector: Any) -> Any:
        sweep_size = int(np.clip(self.system.n_connected // 16, 8, 128)) | 1
        return table.filled(rule="excitation", sweep_size=sweep_size, power=0.8, n_samples=1024)

    def _rules(self) -> dict[str, Callable[[], Any]]:
        return {"excitation": self._excitations}

    def _excitations(self) -> ExcitationRule:
        """Jump to each determinant about as often as perturbation theory would occupy it."""
        system, reference = self.system, self.system.reference
        _, (others,), (elements,) = jax.device_get(
            jax.jit(system.hamiltonian.connections)(reference[None])
        )
        gaps = np.asarray(jax.jit(system.hamiltonian.diagonal)(others)) - elements[0]
        sizes = np.abs(elements / np.hypot(gaps, np.abs(elements) + 1e-12))[1:]
        return ExcitationRule(system.space, reference, others[1:], sizes + sizes.mean() / 4 + 1e-12)

    def usual_measurement(self, usual_samples: int) -> tuple[list[str], int]:
        """See `Recipe`."""
        return ["spin_squared"], usual_samples
