"""The compiled parts of an evolution: the parameters' velocity, and the defect of a step."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.errors import InputError
from vmc.models.table import AmplitudeTable
from vmc.objectives.energy import local_energies
from vmc.operators.base import Operator
from vmc.operators.drives import Drive
from vmc.parallel.communicator import Communicator
from vmc.preconditioners.least_squares import LeastSquares, Shifted, Spectral
from vmc.preconditioners.qgt import Method
from vmc.samplers.blurred import Blurred
from vmc.samplers.chains import Chains
from vmc.samplers.metropolis import Metropolis
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.batch import Batch, normalised
from vmc.wavefunction.psi import Wavefunction

# Each rank finds all eigenvectors of S by itself, twice in a step.
_MOST_PARAMETERS_FOR_A_SPECTRUM = 1500


class Rates(NamedTuple):
    """Angles in a unit of time."""

    speed: Array
    misfit: Array
    """Of what the model cannot follow, on the samples that it was fitted to."""
    change: Array
    """Of the velocity, from a step's start to its end."""


def blurred(chains: Chains, drive: Drive) -> Chains:
    """Return chains whose samples see where H leads, even where psi is still 0."""
    sampler, neighbours = chains.sampler, drive.neighbours
    if type(sampler) is not Metropolis or neighbours is None or not len(neighbours.changes.sites):
        return chains
    return Chains(Blurred.of(sampler, neighbours), chains.seed, chains.comm)


def usual_method(psi: Wavefunction) -> Method | None:
    """Take the spectrum where it is cheap. A table's S has one level, which CG finds at once."""
    if isinstance(psi.ansatz.model, AmplitudeTable):
        return Method("on_the_fly", "cg")
    size = Coordinates(psi.params, psi.ansatz.mode).size
    return Method("dense", "pinv") if size <= _MOST_PARAMETERS_FOR_A_SPECTRUM else None


def usual_solver(
    method: Method,
    is_exact: bool,
    tolerance: float,
    cutoff: float | None,
    least_signal: float | None,
) -> LeastSquares:
    """Return the spectral one for the solver `pinv`. For the others, the cutoff is the shift."""
    if method.solver != "pinv":
        if least_signal:
            raise InputError(
                "least_signal needs the spectrum of S, which this solve does not compute. Remove "
                'it, or set optimizer.solver = "pinv".'
            )
        return Shifted(method, cutoff or (1e-10 if is_exact else 1e-5))
    if least_signal is None:
        least_signal = 0.0 if is_exact else 1.0
    return Spectral(cutoff or 1e-12, least_signal, tolerance)


def norm_of_rows(rows: Array, comm: Communicator) -> Array:
    """Return the length of the rows of all ranks, as one vector."""
    return jnp.sqrt(comm.sum(jnp.sum(jnp.abs(rows) ** 2)))


def _log_ratios(psi: Wavefunction, other: Wavefunction, batch: Batch) -> Array:
    logs = other.quick_log_amplitudes(batch.rows) - psi.quick_log_amplitudes(batch.rows)
    return jnp.where(batch.weights > 0, logs.reshape(batch.weights.shape), 0)


def jacobian_for(
    solver: LeastSquares, psi: Wavefunction, batch: Batch, comm: Communicator
) -> Jacobian:
    """Return the Jacobian, which keeps its rows if the solver needs them all anyway."""
    if solver.stores(lazy := Jacobian(psi, batch, comm)):
        return Jacobian(psi, batch.replace(derivatives=lazy.raw_matrix), comm)
    return lazy


@jax.jit
def moved(psi: Wavefunction, vector: Array) -> Wavefunction:
    """Return psi with a vector of its coordinates added."""
    coordinates = Coordinates(psi.params, psi.ansatz.mode)
    return psi.replace(params=coordinates.unravel(coordinates.ravel(psi.params) + vector))


@functools.partial(jax.jit, static_argnums=0)
def velocity_after(
    solver: LeastSquares,
    hamiltonian: Operator,
    sampled: Wavefunction,
    batch: Batch,
    earlier: Array,
    step: float,
    comm: Communicator,
) -> tuple[Array, Rates]:
    """Return the velocity after a step along an `earlier` one, from the samples before it."""
    psi = moved(sampled, step * earlier)
    changes = jax.lax.cond(
        step > 0, lambda: _log_ratios(sampled, psi, batch).real, lambda: 0 * batch.weights
    )
    batch = batch.replace(weights=normalised(jnp.log(batch.weights) + 2 * changes, comm)[0])
    jacobian = jacobian_for(solver, psi, batch, comm)
    wanted = jacobian.rows(-1j * batch.centre(local_energies(hamiltonian, psi, batch), comm))
    velocity = solver.solution(jacobian, wanted)
    followed, before = jacobian.times(velocity), jacobian.times(earlier)
    rows = wanted, wanted - followed, followed - before
    return velocity, Rates(*(norm_of_rows(each, comm) for each in rows))


@jax.jit
def defect_of_a_step(
    operators: tuple[Operator, Operator],
    old: Wavefunction,
    new: Wavefunction,
    batch: Batch,
    step: float,
    margin: float,
    comm: Communicator,
) -> tuple[Array, Array]:
    """Return the angle between (1 + i H dt / 2) new and (1 - i H dt / 2) old, and new's energies.

    That is the exact step to the second order. Unlike a logarithm, it has no trouble with zeros.
    The squared distance gets a `margin` of so many standard errors.
    """
    before = local_energies(operators[0], old, batch)
    after = local_energies(operators[1], new, batch)
    log_ratios = _log_ratios(new, old, batch)
    ratios = jnp.exp(log_ratios - batch.mean(log_ratios.real, comm))
    weights = batch.weights * jnp.abs(ratios) ** 2
    weighted = comm.sum(jnp.where(weights > 0, weights * before.real, 0).sum())
    energy_before = weighted / comm.sum(weights.sum())
    back = 1 + 0.5j * step * (after - batch.mean(after.real, comm))
    forth = ratios * (1 - 0.5j * step * (before - energy_before))
    overlap, square = batch.mean(back.conj() * forth, comm), batch.mean(jnp.abs(back) ** 2, comm)
    squares = jnp.abs(forth - overlap / square * back) ** 2
    apart = batch.mean(squares, comm)
    apart += margin * jnp.sqrt(batch.mean(batch.weights * (squares - apart) ** 2, comm))
    return jnp.arctan(jnp.sqrt(apart * square) / jnp.abs(overlap)).squeeze(), after
