"""Determinants of learned orbitals, for electrons in real space."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jax import Array
from jax.typing import DTypeLike

from vmc.models.common import dense_layers
from vmc.models.determinants import log_determinant_sum
from vmc.models.molecules.compiled import NumbaFermiNet
from vmc.models.molecules.features import features, pair_distances, softened
from vmc.models.molecules.guess import Guess, first_guess
from vmc.models.molecules.networks import FermiNet
from vmc.spaces.molecule import MoleculeSpace, distances
from vmc.wavefunction.fast_paths import FastPaths, Variables
from vmc.wavefunction.psi import Params


class Determinants(nn.Module):
    """psi = exp(cusps) sum_d det[(w_dk . h_i + b_dk) sum_I pi_dkI exp(-zeta_dkI s_iI)]."""

    space: MoleculeSpace
    network: nn.Module
    determinants: int = 4
    state: int = 0
    """Which state the initial parameters aim at."""
    singlets_only: bool = False
    """Whether the initial parameters skip the triplets among the states of a closed shell."""
    least_exponent: float = 0.0
    """No update lowers an envelope's zeta below this. It has no part in psi."""

    def __call__(self, x: Array) -> Array:
        """Return log psi for walkers [n, coordinates], with a phase of 0 or pi."""
        matrices, cusps = self.orbitals(x)
        return cusps + log_determinant_sum([matrices])

    @nn.compact
    def orbitals(self, x: Array) -> tuple[Array, Array]:
        """Return the matrices [n, determinants, electrons, orbitals], and the pairs' cusps [n]."""
        space = self.space
        guess = first_guess(space, self.determinants, self.state, self.singlets_only)
        params = {"cusp_range": self.param("cusp_range", nn.initializers.zeros, (2,), float)}
        electrons, nuclei = space.split(x)
        # Far from the origin, float32 would not resolve an electron's distance from its nucleus.
        centre, dtype = jax.lax.stop_gradient(nuclei.mean(1)[:, None]), params["cusp_range"].dtype
        electrons, nuclei = (electrons - centre).astype(dtype), (nuclei - centre).astype(dtype)
        inputs = self.network_inputs(electrons, nuclei)
        h = self.network(inputs, electrons)

        def kernel(key: Array, shape: Sequence[int], dtype: DTypeLike) -> Array:
            noise = 0.1 * jax.random.normal(key, (h.shape[2], shape[1])) / h.shape[2] ** 0.5
            return jnp.vstack([noise, guess.factors[:-1]])

        dense, rows = dense_layers(), []
        both = jnp.concatenate([h, inputs[..., : len(guess.factors) - 1]], axis=2)
        for spin, part in enumerate(space.spins):
            params |= self._envelope_parameters(guess, spin)
            layer = dense(
                guess.factors.shape[1],
                kernel_init=kernel,
                bias_init=lambda *_: jnp.array(guess.factors[-1]),
            )
            rows.append(layer(both[:, part]))
        orbitals = jnp.concatenate(rows, axis=1) * self.envelopes(params, electrons, nuclei)
        matrices = orbitals.reshape(*orbitals.shape[:2], self.determinants, -1).swapaxes(1, 2)
        cusps = self.pair_cusps(params, electrons[:, :, None] - electrons[:, None])
        return matrices, cusps.sum(axis=(1, 2))

    @nn.nowrap
    def _envelope_parameters(self, guess: Guess, spin: int) -> Params:
        # An electron starts out in the orbitals of its own spin.
        share = np.full(self.space.n_fermions, 0.01)
        share[self.space.spins[spin]] = 1
        first = {
            f"weights_{spin}": guess.weights * share,
            f"exponents_{spin}": np.log(guess.exponents),
        }
        return {
            name: self.param(name, lambda _, v=value: jnp.array(v)) for name, value in first.items()
        }

    @nn.nowrap
    def network_inputs(self, electrons: Array, nuclei: Array) -> Array:
        """Return each electron's features of the nuclei, and their distances if those vary."""
        sharpness = np.array(self.space.sharpness, electrons.dtype)
        vectors = electrons[:, :, None] - nuclei[:, None]
        soft = softened(distances(vectors), 1 / sharpness)
        inputs = features(vectors, soft, sharpness).reshape(*electrons.shape[:2], -1)
        if self.space.n_systems == 1 or nuclei.shape[1] == 1:
            return inputs
        first, second = np.triu_indices(nuclei.shape[1], 1)
        bonds = jnp.log(distances(nuclei[:, first] - nuclei[:, second]))[:, None]
        return jnp.concatenate([inputs, bonds.repeat(inputs.shape[1], axis=1)], axis=2)

    @nn.nowrap
    def envelopes(self, params: Params, electrons: Array, nuclei: Array) -> Array:
        """Return the envelopes, with cusps, [n, electrons, determinants times orbitals]."""
        space, r = self.space, distances(electrons[:, :, None] - nuclei[:, None])
        soft = softened(r, 1 / np.array(space.sharpness, r.dtype))
        cusps = jnp.exp(((soft - r) * np.array(space.cusps, r.dtype)).sum(axis=2))
        parts = []
        for spin, part in enumerate(space.spins):
            weights, exponents = (
                jax.lax.collapse(params[f"{name}_{spin}"], 1) for name in ("weights", "exponents")
            )
            parts.append((weights * jnp.exp(-soft[:, part, :, None] * jnp.exp(exponents))).sum(2))
        return jnp.concatenate(parts, axis=1) * cusps[:, :, None]

    @nn.nowrap
    def pair_cusps(self, params: Params, separations: Array) -> Array:
        """Return half of each pair's term of log psi, [n, electrons, electrons]."""
        is_up = np.arange(self.space.n_fermions) < self.space.n_up
        differ = (is_up[:, None] != is_up).astype(int)
        r, reach = pair_distances(separations), jnp.exp(params["cusp_range"])[differ]
        # The slope is 1/4 for equal spins and 1/2 for opposite ones.
        return ((1 + differ) / 8).astype(r.dtype) * r * reach / (r + reach)

    @nn.nowrap
    def allowed_change(self, params: Params, change: Params) -> Params:
        """Return an update that stops each exponent at the floor, or where it is if that is lower.

        The samples hardly feel an envelope's tail, so steps can flatten it. A walker that strays
        far into such a tail does not find its way back, and spoils the training and the result.
        """
        floor, names = jnp.log(self.least_exponent), _exponents_in(params)
        room = {name: jnp.minimum(floor - params[name], 0) for name in names}
        return change | {name: jnp.maximum(change[name], room[name]) for name in names}

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        def kernel(variables: Variables) -> NumbaFermiNet:
            return NumbaFermiNet(self, variables["params"])

        return FastPaths(
            for_state=lambda state: self.clone(state=state),
            numba_electrons=kernel if type(self.network) is FermiNet else None,
        )


def _exponents_in(params: Params) -> list[str]:
    return [name for name in params if name.startswith("exponents_")]


def keeping_tails_short(first: Params) -> optax.GradientTransformation:
    """Stop a fit of orbitals from lowering an exponent below the least that it starts with.

    The fit would spread every tail down to the model's floor, which is meant for the few that the
    energy wants that long.
    """
    names = _exponents_in(first)
    least = min(float(first[name].min()) for name in names)

    def held(slopes: Params, params: Params) -> Params:
        lowers = {name: (params[name] <= least) & (slopes[name] > 0) for name in names}
        return slopes | {name: jnp.where(lowers[name], 0, slopes[name]) for name in names}

    return optax.stateless(held)
