"""Every private name of NetKet that vmc uses. A test fails when one of them moves."""

from typing import Any

from jax import Array


def apply_function(state: Any) -> Any:
    """Return the hashable function (variables, x) -> log psi."""
    return state._apply_fun


def sampler_model(state: Any) -> Any:
    """Return the hashable model that samplers take."""
    return state._sampler_model


def hold_samples(state: Any, samples: Array) -> None:
    """Make these the state's samples."""
    state._samples = samples


def keep_sampler_state(state: Any) -> None:
    """Remember the chains before a draw: a state that holds samples is stored with those."""
    state._sampler_state_previous = state.sampler_state


def set_diagonal(state: Any, diagonal: Any) -> None:
    """Replace the state that samples a density matrix's diagonal."""
    state._diagonal = diagonal


def set_step_count(driver: Any, step: int) -> None:
    """Tell a driver how many steps it has taken."""
    driver._step_count = step


def minimised_operator(driver: Any) -> Any:
    """Return the Hamiltonian or the Lindbladian of an optimising driver, or else None."""
    return getattr(driver, "_ham", getattr(driver, "_lind", None))
