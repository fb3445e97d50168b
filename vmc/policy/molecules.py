"""The defaults for molecules: one network for all geometries, and one for each state."""

import math

from vmc.config.measure_table import Measure
from vmc.config.schema import Model, Optimizer, Sampler
from vmc.kinds.models.molecules import FermiNetKind, PsiformerKind
from vmc.policy.base import ModelDefaults, Physics, Setting, ramp
from vmc.systems.molecules import pyscf_input
from vmc.systems.molecules.system import Molecule

# Up to here, the orbitals of the free atoms are as good a start as Hartree-Fock.
_MOST_ELECTRONS_WITHOUT_PRETRAINING = 4
# For more, a third layer and more determinants pay for their time.
_MOST_ELECTRONS_OF_A_SMALL_NETWORK = 6
_PRETRAINING_CHAINS = 128


def sampler(given: Sampler, setting: Setting[Molecule]) -> Sampler:
    """A proposal moves all electrons, by less the more they are."""
    system = setting.system
    n_samples = setting.device.n_samples(512 if system.n_systems == 1 else 128)
    sweep_size = 8 + system.space.n_fermions
    return given.filled(rule="gaussian", sweep_size=sweep_size, n_burn_in=40, n_samples=n_samples)


def optimizer(given: Optimizer, setting: Setting[Molecule]) -> Optimizer:
    """Clip, and average over many steps: the local energies are noisy, with heavy tails.

    The few samples inside a pseudopotential's core lie far out in those tails. Tight clipping
    would hide the core from the gradient, and long steps would follow their noise.
    """
    system = setting.system
    pace, clip = (0.036, 20.0) if any(system.space.cores) else (0.1, 5.0)
    if given.kind in (None, "sr") and given.learning_rate is None:
        rate = pace / system.energy_scale
        cooling = ramp("cosine", rate, rate / 10)
        given = given.filled(learning_rate=cooling, diag_shift=1e-3, momentum=0.95, max_step=0.1)
        given = given.filled(averaged_share=0.15)
    return given.filled(clip=clip)


def target_errors(given: Measure, usual: int, n_trained: int) -> Measure:
    """Resolve a third of chemical accuracy, with at most half of training's samples."""
    names = ["energy", *({"forces"} & {*(given.observables or ())})]
    return given.updated(
        target_error=dict.fromkeys(names, 5e-4), n_samples=max(usual, n_trained // 2)
    )


def pretraining_sampler(setting: Setting[Molecule]) -> Sampler:
    """Pre-training needs no good samples of psi, only points where the orbitals matter."""
    n_chains = setting.device.n_samples(_PRETRAINING_CHAINS) // min(setting.system.n_systems, 4)
    return Sampler().updated(n_samples=n_chains, n_chains=n_chains, sweep_size=2, n_burn_in=20)


def _ferminet(given: Model, setting: Setting[Molecule]) -> Model:
    """Fill in a width that grows with the root of the number of electrons."""
    space, is_single = setting.system.space, setting.system.n_levels == 1
    is_heavy = sum(space.cores) + space.n_fermions > _MOST_ELECTRONS_WITHOUT_PRETRAINING
    is_small = space.n_fermions <= _MOST_ELECTRONS_OF_A_SMALL_NETWORK
    return given.filled(
        width=16 * setting.device.width * int(min(math.sqrt(space.n_fermions), 8) + 0.25),
        depth=2 if is_small else 3,
        determinants=4 if is_small else 8,
        pretrain_steps=500 if is_single and is_heavy and pyscf_input.is_available() else 0,
    )


def _psiformer(given: Model, setting: Setting[Molecule]) -> Model:
    """Fill in the sizes of a FermiNet, and up to four heads."""
    given = _ferminet(given, setting)
    return given.filled(heads=math.gcd(given.get("width", 1), 4))


MODELS: dict[type, ModelDefaults] = {
    FermiNetKind: ModelDefaults(_ferminet),
    PsiformerKind: ModelDefaults(_psiformer),
}
PHYSICS = Physics(
    lambda setting: ["ferminet"],
    sampler,
    optimizer,
    observables=lambda system: ["energy_parts", "spin_squared", "dipole"],
    target_errors=target_errors,
    measured_samples=lambda system, usual: 2 * usual,
    patience=3,
    stops_by_itself=False,
)
