"""Atoms and molecules in real space."""

import math
from collections.abc import Callable
from typing import Any

from flax import linen as nn

from vmc.algorithms.descent import Loop, TrainState
from vmc.algorithms.pretraining import pretrained
from vmc.config import schema
from vmc.errors import InputError
from vmc.measure.electrons import Dipole, EnergyParts, SpinSquared
from vmc.measure.final import Findings
from vmc.measure.passes import Estimator
from vmc.models.molecular import Determinants, FermiNet, Psiformer
from vmc.samplers.electrons import ElectronMoves
from vmc.systems import optimizers
from vmc.systems.capacity import capacity
from vmc.systems.molecules import hartree_fock
from vmc.systems.molecules.system import Molecule
from vmc.systems.recipe import Recipe
from vmc.wavefunction.psi import Wavefunction

# Up to here, the orbitals of the free atoms are as good a start as Hartree-Fock.
_MOST_ELECTRONS_WITHOUT_PRETRAINING = 4


class Molecules(Recipe):
    """One network for all geometries, and one for each state."""

    system: Molecule
    models = ("ferminet", "psiformer")
    hottest_beta = 0.25

    def model_table(self, model: Any, sector: Any) -> Any:
        """See `Recipe`."""
        n, is_single = self.system.space.n_fermions, self.system.n_levels == 1
        width = 16 * capacity().width * int(min(math.sqrt(n), 8) + 0.25)
        pretrains = is_single and n > _MOST_ELECTRONS_WITHOUT_PRETRAINING
        model = model.filled(
            width=width,
            depth=2 if n <= 6 else 3,
            determinants=4 if n <= 6 else 8,
            pretrain_steps=500 * (pretrains and hartree_fock.is_available()),
        )
        if model.pretrain_steps and not is_single:
            raise InputError("model.pretrain_steps would make all states alike. Set it to 0.")
        return model.filled(heads=math.gcd(model.width, 4)) if model.kind == "psiformer" else model

    def _module(self, table: Any) -> nn.Module:
        space = self.system.space
        if table.kind == "ferminet":
            return Determinants(
                space, FermiNet(space, table.width, table.depth), table.determinants
            )
        table.require_whole_heads()
        network = Psiformer(space, table.width, table.depth, table.heads)
        return Determinants(space, network, table.determinants)

    def _chains(self, table: Any, model: Any, sector: Any) -> Any:
        sweep_size = 8 + self.system.space.n_fermions
        n_samples = 512 if self.system.n_systems == 1 else 128
        return table.filled(
            rule="gaussian", sweep_size=sweep_size, n_burn_in=60, n_samples=n_samples
        )

    def _rules(self) -> dict[str, Callable[[], Any]]:
        space = self.system.space
        return {
            "gaussian": lambda: ElectronMoves(space),
            "langevin": lambda: ElectronMoves(space, langevin=True),
        }

    def optimizer_table(self, given: schema.Optimizer, model: Any) -> Any:
        """Clip, and average over many steps: the local energies are noisy, with heavy tails."""
        table = given.filled(clip=5.0)
        if table.kind in (None, "sr") and table.learning_rate is None:
            rate = 0.1 / self.system.energy_scale
            table = table.filled(
                learning_rate=optimizers.ramp("cosine", rate, rate / 10),
                diag_shift=1e-3,
                momentum=0.95,
                max_step=0.1,
            )
        return super().optimizer_table(table, model)

    @property
    def derivatives_per_sample(self) -> int:
        """The Laplacian holds a derivative for each coordinate."""
        return 3 * self.system.space.n_fermions + 2

    @property
    def patience(self) -> int:
        return 3 * super().patience

    def usual_measurement(self, usual_samples: int) -> tuple[list[str], int]:
        """See `Recipe`."""
        return list(self.estimators()), 2 * usual_samples

    def estimators(self) -> dict[str, Estimator]:
        """See `Recipe`."""
        space = self.system.space
        return {
            "energy_parts": EnergyParts(self.system.hamiltonian),
            "spin_squared": SpinSquared(space),
            "dipole": Dipole(space),
        }

    def caveats(self, config: Any, findings: Findings) -> list[str]:
        """Warn where the spin was assumed."""
        system, space = self.system, self.system.space
        spin, least = space.n_up - space.n_down, space.n_fermions % 2
        if config.system.spin is not None:
            return []
        if system.n_levels > 1 and spin > least:
            return [
                f"These states have Hund's N_up - N_down = {spin}, so those of a lower total spin "
                f"are missing, and may lie between them. Run system.spin = {least} too."
            ]
        if system.has_open_spin:
            cause = "no mean field has ruled out a higher one"
            cause = cause if hartree_fock.is_available() else "comparing spins needs PySCF"
            return [
                f"The least spin was assumed, and {cause}. Run system.spin = {least + 2} too, or "
                f"set system.spin = {least} if that is known to be the lowest."
            ]
        return []

    def first_state(self, loop: Loop, psi: Wavefunction, config: Any) -> TrainState:
        """Fit the orbitals to those of Hartree-Fock first, if the config asks for that."""
        if not (n_steps := config.model.pretrain_steps):
            return loop.init(psi)
        comm = loop.chains.comm
        with comm.world.agreeing():
            if not hartree_fock.is_available():
                raise InputError("model.pretrain_steps needs PySCF: install vmc[chem], or set 0.")
        orbitals = hartree_fock.solve(self.system.space)
        fitted = pretrained(psi, loop.chains, orbitals, n_steps, self.inputs.journal)
        return loop.init(fitted.psi, fitted.chains)
