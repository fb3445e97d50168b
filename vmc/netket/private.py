"""Every private name of NetKet that vmc uses. A test fails when one of them moves."""

from collections.abc import Callable, Hashable

import netket as nk
from jax import Array
from netket._src.driver.abstract_variational_driver import AbstractDriver
from netket._src.vqs import transformed_vstate

from vmc.parallel.communicator import PyTree
from vmc.wavefunction.fast_paths import Variables


def apply_function(state: nk.vqs.MCState) -> Callable[[Variables, Array], Array]:
    """Return the hashable function (variables, x) -> log psi."""
    return state._apply_fun


def sampler_model(state: nk.vqs.MCState) -> Hashable:
    """Return the hashable model that samplers take."""
    return state._sampler_model


def hold_samples(state: nk.vqs.MCState, samples: Array) -> None:
    """Make these the state's samples."""
    state._samples = samples


def keep_sampler_state(state: nk.vqs.MCState) -> None:
    """Remember the chains before a draw: a state that holds samples is stored with those."""
    state._sampler_state_previous = state.sampler_state


def map_sampler_seed(state: nk.vqs.MCState, change: Callable[[Array], Array]) -> None:
    """Replace the key from which a state seeds each new sampler."""
    state._sampler_seed = change(state._sampler_seed)


def set_diagonal(state: nk.vqs.MCState, diagonal: nk.vqs.MCState) -> None:
    """Replace the state that samples a density matrix's diagonal."""
    state._diagonal = diagonal


def set_last_lhs(preconditioner: nk.optimizer.SR, lhs: object) -> None:
    """Keep the operator of a preconditioner's last solve, as NetKet's callbacks expect."""
    preconditioner._lhs = lhs


def options_of_auto_qgt(qgt: nk.optimizer.qgt.QGTAuto) -> dict[str, object]:
    """Return the settings that NetKet's `QGTAuto` was given."""
    return qgt._kwargs


def set_step_count(driver: AbstractDriver, step: int) -> None:
    """Tell a driver how many steps it has taken."""
    driver._step_count = step


def minimised_operator(driver: AbstractDriver) -> nk.operator.AbstractOperator | None:
    """Return the Hamiltonian or the Lindbladian of an optimising driver, or else None."""
    return getattr(driver, "_ham", getattr(driver, "_lind", None))


def wrap_apply_operator(wrap: Callable[[Callable[..., PyTree]], Callable[..., PyTree]]) -> None:
    """Replace `apply_operator`, also where NetKet's projections look it up."""
    nk.vqs.apply_operator = transformed_vstate.apply_operator = wrap(nk.vqs.apply_operator)


def wrap_drivers_run(wrap: Callable[[Callable[..., PyTree]], Callable[..., PyTree]]) -> None:
    """Replace the method `run` that the drivers inherit."""
    AbstractDriver.run = wrap(AbstractDriver.run)  # type: ignore[method-assign]
