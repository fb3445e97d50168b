"""Supervised learning: of amplitudes from data, and of orbitals from Hartree-Fock."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from vmc.kernels.chunks import map_chunks, sum_chunks
from vmc.parallel.communicator import Communicator, PyTree
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.layers import Layer, listening
from vmc.wavefunction.psi import Params, Wavefunction


class Target(Protocol):
    """What a model is fitted to."""

    def deviations(self, psi: Wavefunction, x: Array, labels: PyTree) -> Array:
        """Return how far the model is off at each of the rows x, [n, ...]."""

    def losses(
        self, deviations: Array, batch: Batch, comm: Communicator
    ) -> Callable[[Array], Array]:
        """Return the map from deviations to losses, which may depend on those of the batch."""


def _squared_distance(log_ratios: Array) -> Array:
    return log_ratios.real**2 + 4 * jnp.sin(log_ratios.imag / 2) ** 2


class Amplitudes:
    """Labels are log-amplitudes in the physical basis. Neither norm nor global phase counts."""

    def deviations(self, psi: Wavefunction, x: Array, labels: Array) -> Array:
        """Return log(psi / label)."""
        return psi.log_model(x) + 1j * jnp.angle(psi.sign(x)) - labels

    def losses(
        self, deviations: Array, batch: Batch, comm: Communicator
    ) -> Callable[[Array], Array]:
        """Return the squared deviation of log |psi|, plus the squared chord between the phases."""
        # These two minimise the loss, so they add nothing to its gradient.
        norm = batch.mean(deviations.real, comm).squeeze()
        phase = jnp.angle(batch.mean(jnp.exp(1j * deviations.imag), comm)).squeeze()
        return lambda d: _squared_distance(d - norm - 1j * phase)


@dataclass(frozen=True)
class Fit:
    """The weighted mean of the rows' losses, plus penalty |parameters|^2.

    The batch's `targets` are its labels, and a random key for each row.
    """

    target: Target
    comm: Communicator
    penalty: float = 0.0
    dropout: float = 0.0
    """The chance that a row does without each hidden unit. Controls then need `dropout_weight`."""
    name = "loss"

    def local_values(self, psi: Wavefunction, batch: Batch) -> Array:
        """Return each row's loss, without the penalty and without dropout."""
        deviations, losses = self._of_batch(psi, batch)
        return losses(deviations).reshape(batch.weights.shape)

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Controls
    ) -> Force:
        _, losses = self._of_batch(psi, batch)

        def part(rows: PyTree, weights: Array) -> Params:
            def total(params: Params) -> Array:
                moved = psi.replace(params=params)
                terms = losses(self._deviations(moved, rows))
                if self.dropout:
                    terms += controls["dropout_weight"] * self._dropout_variances(moved, rows)
                return weights @ terms

            return jax.grad(total)(psi.params)

        rows = batch.rows, batch.targets
        local = sum_chunks(part, rows, batch.weights.ravel(), psi.ansatz.gradient_chunk_size)
        gradient = jax.tree.map(jnp.conj, comm.sum(local))
        return Force(optax.tree.add_scale(gradient, 2 * self.penalty, psi.params))

    def _of_batch(self, psi: Wavefunction, batch: Batch) -> tuple[Array, Callable[[Array], Array]]:
        rows, chunk_size = (batch.rows, batch.targets), psi.ansatz.gradient_chunk_size
        deviations = map_chunks(lambda rows: self._deviations(psi, rows), rows, chunk_size)
        by_chain = deviations.reshape(batch.weights.shape + deviations.shape[1:])
        return deviations, self.target.losses(by_chain, batch, self.comm)

    def _deviations(self, psi: Wavefunction, rows: PyTree) -> Array:
        x, (labels, _) = rows[0], rows[1] or (None, None)
        return self.target.deviations(psi, x, labels)

    def _dropout_variances(self, psi: Wavefunction, rows: PyTree) -> Array:
        """Return what dropout adds to each row's squared deviation, from two masks.

        A unit is dropped at its input, where 0 gives 0. The usual factor 1 / (1 - dropout) belongs
        after its nonlinearity, which is out of reach: before it, it would change the mean of
        log psi. The difference between two masks has the mean 0 in any model, and takes the factor.
        """

        def masked(x: Array, key: Array) -> Array:
            seen: list[Layer] = []

            def drop(layer: Layer, inputs: object, outputs: Array) -> Array:
                seen.append(layer)
                lots = jax.random.uniform(jax.random.fold_in(key, len(seen)), outputs.shape[-1:])
                # So few outputs are log psi itself.
                return outputs * (lots >= self.dropout) if layer.n_outputs > 2 else outputs

            with listening(drop):
                return psi.log_model(x[None])[0]

        def of_row(x: Array, key: Array) -> Array:
            first, second = (masked(x, each) for each in jax.random.split(key))
            return _squared_distance(first - second) / (2 * (1 - self.dropout) ** 2)

        x, (_, keys) = rows
        return jax.vmap(of_row)(x, keys)
