"""The defaults for fermions: pair products, or neural backflow."""

import numpy as np

from vmc.config.schema import Model, Sampler
from vmc.kinds.models.fermions import (
    BackflowKind,
    DenseBackflowKind,
    SlaterJastrowKind,
    SpinOrbitalBackflowKind,
)
from vmc.policy import pair_backflow
from vmc.policy.base import ModelDefaults, Physics, Setting, with_implied_symmetry
from vmc.policy.pairs import STATES_WORTH_SHARING, is_the_best_model
from vmc.samplers.metropolis import default_sweep_size, flattened_power
from vmc.spaces.fermions import MOST_ORBITALS_FOR_AN_INDEX, FermionSpace
from vmc.systems.base import System
from vmc.systems.fermions.stripes import likely_stripes
from vmc.systems.fermions.system import FermionSystem, OrbitalSystem
from vmc.systems.lattices import Lattice

# Up to here, a sum over all of them costs less than a batch of samples.
MOST_DETERMINANTS_TO_SUM = 2048
_MOST_STATES_IN_A_TABLE = 2**20
# Sites times fermions. The dense network's last layer then has half a million weights.
_MOST_DENSE_OUTPUTS = 2048


def models(setting: Setting[FermionSystem]) -> list[str]:
    """Sharing weights between the sites pays only on a lattice with very many states."""
    space = setting.system.space
    is_affordable = space.n_orbitals * space.n_fermions <= _MOST_DENSE_OUTPUTS
    shares = isinstance(setting.system.graph, Lattice) and space.n_states > STATES_WORTH_SHARING
    network = "dense_backflow" if is_affordable and not shares else "backflow"
    if not is_the_best_model(setting):
        return [network]
    return [*["pair_backflow"] * pair_backflow.is_affordable(setting), "pair_product", network]


def moves(given: Sampler, setting: Setting[FermionSystem]) -> Sampler:
    """Fill in about one proposal for each fermion."""
    space = setting.system.space
    # Hops and swaps reach all that the terms of a t-J model do. Other long terms may keep a parity.
    given = given.filled(
        rule="terms" if setting.system.has_long_changes and space.double_occupancy else "swap"
    )
    # The moves of the terms are drawn blindly, and few are open to a walker.
    n_proposals = space.n_fermions * (4 if given.get("rule", "") == "terms" else 1)
    return given.filled(sweep_size=default_sweep_size(n_proposals))


def _hops_alone(given: Sampler, setting: Setting[FermionSystem]) -> Sampler:
    """A Slater-Jastrow state has fast updates for single hops."""
    system = setting.system
    has_them = not (isinstance(system, OrbitalSystem) or system.has_long_changes)
    return given.filled(rule="hop") if has_them else given


def excitations(given: Sampler, setting: Setting[FermionSystem]) -> Sampler:
    """Sum over a small space, unless the table has keys for chains. Else sample a flat psi."""
    system = setting.system
    if system.space.n_states <= MOST_DETERMINANTS_TO_SUM and not given.kinds_keys:
        given = given.filled(kind="exact")
    sweep_size = default_sweep_size(int(np.clip(system.n_connected // 16, 8, 128)))
    n_samples = setting.device.n_samples(1024)
    return given.filled(rule="excitation", sweep_size=sweep_size, power=0.8, n_samples=n_samples)


def _observables(system: FermionSystem) -> list[str]:
    """Where a large doped lattice has rival orders, the result names the one that it has."""
    parts, lattice = system.quadratic, system.graph
    is_large = system.space.n_states > STATES_WORTH_SHARING
    return ["order"] if is_large and parts and likely_stripes(system.space, parts, lattice) else []


def listed_space(system: System, n_amplitudes: float) -> FermionSpace | None:
    """Return the space, if a table of all its determinants costs less than so many amplitudes."""
    if not isinstance(system, FermionSystem):
        return None
    space = system.space
    has_index = space.n_orbitals <= MOST_ORBITALS_FOR_AN_INDEX and space.double_occupancy
    is_small = space.n_states <= min(n_amplitudes, _MOST_STATES_IN_A_TABLE)
    return space if has_index and is_small else None


def _without_a_spin_flip(given: Model, setting: Setting[FermionSystem]) -> Model:
    """Determinants can hold a spin flip, which as an image would double the cost."""
    is_projected = with_implied_symmetry(given).symmetry not in (None, "none")
    return given.filled(spin_flip=0) if is_projected else given


def _with_room_for_spin(given: Model, system: FermionSystem) -> Model:
    """Only a full determinant can start in a higher multiplet. It is slower."""
    # A run that is stored has its determinants set, and must keep their shape.
    is_needed = not given.has("determinants") and system.multiplets()
    return given.filled(full_determinant=True) if is_needed else given


def _backflow(given: Model, setting: Setting[FermionSystem]) -> Model:
    """Fill in as many determinants as the mean field has."""
    system = setting.system
    given = _with_room_for_spin(given, system)
    if isinstance(system, OrbitalSystem):
        # Close to Hartree-Fock, amplitudes of the wrong sign are tiny, and sink to 0 rather
        # than change sign. Where the states can be summed, a start far from it is safe.
        is_small = system.space.n_states <= MOST_DETERMINANTS_TO_SUM
        given = given.filled(determinants=2, init_scale=0.1 if is_small else None)
    return given.filled(width=32 * setting.device.width, determinants=len(system.orbitals()[0]))


def _dense_backflow(given: Model, setting: Setting[FermionSystem]) -> Model:
    """A dense network's layers run once for a configuration, so they can be wide."""
    given = _with_room_for_spin(given, setting.system)
    # For a sum of images, SR needs all derivatives, and not just their factors.
    width = 128 if setting.sector is None else 32
    return given.filled(width=width * setting.device.width, determinants=2)


def _sampler_of_a_dense_network(given: Sampler, setting: Setting[FermionSystem]) -> Sampler:
    """Such a network learns each configuration for itself, so it must see those near a node."""
    if isinstance(setting.system, OrbitalSystem):
        return given  # Those chains sample a flatter psi still.
    return given.filled(power=flattened_power(setting.system.space.n_orbitals))


def _spin_orbital_backflow(given: Model, setting: Setting[System]) -> Model:
    """Free fermions know nothing of the other sites, so it starts far from them."""
    width = 64 if setting.sector is None else 32
    return given.filled(
        width=width * setting.device.width, determinants=2, init_scale=0.25, dtype="complex"
    )


# A backflow network takes longer to train than an RBM.
IN_ORBITALS = Physics(models, excitations, observables=lambda system: ["spin_squared"], patience=3)
ON_A_LATTICE = Physics(
    models,
    moves,
    symmetry=lambda given, kind, setting: with_implied_symmetry(given),
    observables=_observables,
    patience=3,
)
MODELS: dict[type, ModelDefaults] = {
    SlaterJastrowKind: ModelDefaults(sampler=_hops_alone, symmetry=_without_a_spin_flip),
    BackflowKind: ModelDefaults(_backflow, symmetry=_without_a_spin_flip),
    SpinOrbitalBackflowKind: ModelDefaults(
        _spin_orbital_backflow,
        lambda given, setting: given.filled(power=flattened_power(setting.system.space.size)),
    ),
    # Spins order at far lower energies than charges, so steps must be as long as is stable.
    DenseBackflowKind: ModelDefaults(
        _dense_backflow, _sampler_of_a_dense_network, symmetry=_without_a_spin_flip, pace=1.6
    ),
}
