"""Spins with any couplings, on basis states or on SU(2) walkers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flax import linen as nn

from vmc.config import schema
from vmc.errors import InputError
from vmc.measure.observables import Magnetization
from vmc.measure.passes import Estimator
from vmc.measure.quaternions import EnergyChannels, LocalSpins
from vmc.models.foundation import Emitter, Family, Foundation
from vmc.objectives.family import FamilyEnergy
from vmc.samplers.metropolis import flattened_power
from vmc.samplers.quaternions import QuaternionMoves
from vmc.systems import optimizers
from vmc.systems.capacity import capacity
from vmc.systems.recipe import BuiltModel, Recipe, is_worth_a_search
from vmc.systems.spins import couplings, routes, trees
from vmc.systems.spins.couplings import CouplingsSystem, QuaternionSystem
from vmc.systems.spins.defaults import Spins
from vmc.wavefunction.amplitudes import symmetries_of
from vmc.wavefunction.psi import Wavefunction

_FEW_SITES = 32
_UNITS_WITHOUT_FLIPS = 1


class _WithTrees(Recipe):
    def model_table(self, model: Any, sector: Any) -> Any:
        """See `Recipe`."""
        if model.kind != "tree":
            return super().model_table(model, sector)  # type: ignore[safe-super]
        return trees.with_ranks(model, self.system.physical_space.size)

    def model(self, table: Any, sector: Any) -> BuiltModel:
        """A tree learns its signs as easily as its amplitudes, so it gets no sign rule."""
        if table.kind != "tree":
            return super().model(table, sector)
        if sector is not None:
            raise InputError("model.symmetry: a tree has no projection. Remove its keys.")
        return BuiltModel(self._tree(table))

    def _tree(self, table: Any) -> nn.Module:
        return trees.new_tree(table, self.system.records[0])

    def optimizer_table(self, given: schema.Optimizer, model: Any) -> Any:
        """A small tree has a layer for each merge."""
        if model.kind == "tree":
            is_small = self.system.physical_space.size <= _FEW_SITES
            suits = is_small and not given.model_dump(include={"qgt", "solver"}, exclude_none=True)
            given = given.filled(clip=5.0, kind="kfac" if suits else None)
        return super().optimizer_table(given, model)

    def adopted(
        self, psi: Wavefunction, arrays: Mapping[str, np.ndarray], config: Any
    ) -> list[Wavefunction]:
        """Compile a foundation model for this system, or widen a tree."""
        if config.model.kind != "tree" or self.system.n_systems * self.system.n_levels > 1:
            return []
        return trees.adopted(psi, arrays, config, self.system.records[0])


class BasisCouplings(_WithTrees, Spins):
    """As `Spins`, with annealing where the Hamiltonian conserves more than the space fixes."""

    system: CouplingsSystem
    models = ("rbm", "jastrow", "tree")

    def magnetizations(self, given: schema.Config) -> list[float]:
        """A run that is too short for a search fixes no sector, and anneals instead."""
        is_free = given.sampler.rule is None and given.sampler.kind != "exact"
        return list(self.system.magnetizations) if is_free and is_worth_a_search(given.run) else []

    def model_table(self, model: Any, sector: Any) -> Any:
        """Where H moves nothing, a ground state is one configuration, which takes few units."""
        if model.kind == "rbm" and not self.system.n_connected:
            model = model.filled(alpha=_UNITS_WITHOUT_FLIPS / self.system.space.size + 1e-9)
        return super().model_table(model, sector)

    def _chains(self, table: Any, model: Any, sector: Any) -> Any:
        n_sites = self.system.space.size
        if not self._is_positive(sector):
            table = table.filled(power=flattened_power(n_sites) if n_sites <= 64 else None)
        # A new model is nearly flat, so a large system's chains start close to equilibrium.
        return super()._chains(table.filled(n_burn_in=10 if n_sites > 200 else None), model, sector)

    def optimizer_table(self, given: schema.Optimizer, model: Any) -> Any:
        """Anneal a new state where it could settle too early."""
        system, is_new = self.system, self.system.n_levels == 1 and not self.inputs.is_warm

        def cooling(start: float, share: float) -> schema.Ramp:
            ramp = optimizers.ramp("linear", start * system.ordering_temperature, 0)
            return ramp.model_copy(update={"share": share})

        if is_new and system.has_many_sectors:
            given = given.filled(temperature=cooling(0.85, 0.9))
            if given.kind in (None, "sr") and given.learning_rate is None and model.kind != "tree":
                # The energy scatters widely while it is hot, so steps must be allowed to be long.
                rate = optimizers.ramp(
                    "cosine", 0.15 / system.energy_scale, 0.05 / system.energy_scale
                )
                given = given.filled(max_step=0.6, momentum=0.5, learning_rate=rate)
        elif (
            is_new
            and model.kind == "rbm"
            and not system.is_positive
            and system.space.size <= _FEW_SITES
        ):
            # Amplitudes whose phase is still wrong would be driven to 0, and never sampled again.
            given = given.filled(temperature=cooling(0.4, 0.4))
        return super().optimizer_table(given, model)


class Quaternions(_WithTrees):
    """A tree for one Hamiltonian, and a foundation model for a family."""

    system: QuaternionSystem
    models = ("tree",)

    def model_table(self, model: Any, sector: Any) -> Any:
        """See `Recipe`."""
        if self.system.n_systems == 1:
            return super().model_table(model, sector)
        if (model.leaf_rank, model.merge_rank, model.route) != (None,) * 3:
            raise InputError(
                "model: leaf_rank, merge_rank and route are for one system. A family takes "
                "emitted_rank."
            )
        return model.filled(width=32 * capacity().width, depth=2, emitted_rank=8)

    def _tree(self, table: Any) -> nn.Module:
        system, hamiltonian = self.system, self.system.hamiltonian
        if system.n_systems == 1:
            return super()._tree(table)
        length = routes.n_leaves(system.space.n_sites)
        all_routes = np.array([routes.route(record, length) for record in system.records])
        family = Family(system.space, hamiltonian.exchange, hamiltonian.field, all_routes)
        return Foundation(family, Emitter(table.width, table.depth, table.emitted_rank))

    _module = _tree

    def _chains(self, table: Any, model: Any, sector: Any) -> Any:
        sweep_size = 2 * int(np.clip(self.system.space.n_sites**0.5 / 1.3, 2, 8))
        n_samples = 512 if self.system.n_systems == 1 else 64
        return table.filled(rule="su2", sweep_size=sweep_size, n_samples=n_samples, n_burn_in=40)

    def _rules(self) -> dict[str, Callable[[], Any]]:
        return {"su2": lambda: QuaternionMoves(self.system.space)}

    def optimizer_table(self, given: schema.Optimizer, model: Any) -> Any:
        """A family has many cheap steps to take."""
        table = given.filled(clip=5.0, kind="adam" if self.system.n_systems > 1 else None)
        return super().optimizer_table(table, model)

    def objective(self, optimizer: Any, sampler: Any) -> Any:
        """See `Recipe`."""
        system = self.system
        if system.n_systems == 1:
            return super().objective(optimizer, sampler)
        if system.n_levels > 1 or optimizer.temperature:
            raise InputError("system.n_states and optimizer.temperature are not for a family.")
        scales = np.array([*map(couplings.ground_energy_scale, system.records)])
        return FamilyEnergy(self._energy(optimizer), scales)

    def _rows_in_a_sample(self, shapes: Any) -> int:
        return 2

    def usual_measurement(self, usual_samples: int) -> tuple[list[str], int]:
        """See `Recipe`."""
        if self.system.n_systems > 1:
            return [], max(2**18 // self.system.n_systems, 256)
        return ["energy_parts"], usual_samples

    def estimators(self) -> dict[str, Estimator]:
        """See `Recipe`."""
        space = self.system.space
        return {
            "energy_parts": EnergyChannels(self.system.hamiltonian),
            "local_spins": LocalSpins(space, ("local_spins",)),
            # In a family, the mean would include the spins that pad a small system.
            **(
                {"magnetization": LocalSpins(space, Magnetization.names)}
                if space.n_systems == 1
                else {}
            ),
        }

    def in_basis(self) -> Recipe | None:
        """See `Recipe`."""
        if self.system.n_systems > 1:
            return None
        system = couplings.on_basis_states(self.system.records[0], None, one_sector=False)
        return Spins(dataclasses.replace(system, sign_rule=None), self.inputs)

    def prepared(self, psi: Wavefunction, config: Any) -> Wavefunction:
        """Refuse a user's model whose energy, or whose basis amplitudes, would mean nothing."""
        if config.model.kind != "python":
            return psi
        found = symmetries_of(psi, self.system.space)
        if not found.is_odd:
            raise InputError(
                "model.factory: psi must change its sign with each quaternion, or its energy can "
                "fall below that of the spins."
            )
        beyond = {*config.measure.observables, *(config.measure.operators or ())} - {
            *self.estimators()
        }
        wanted = ["system.n_states"] * (self.system.n_levels > 1) + sorted(beyond)
        if wanted and not found.reads_first_rows:
            raise InputError(
                f"model.factory: for {wanted[0]}, psi must be linear in each first row."
            )
        return psi
