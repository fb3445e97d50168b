"""Projection of any model on a sector of a symmetry group."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import nnx
from jax import Array
from numpy.typing import ArrayLike

from vmc.errors import InputError
from vmc.kernels.updates import FastUpdates
from vmc.models.common import log_weighted_sum
from vmc.models.determinants import signed_log
from vmc.models.nnx_bridge import as_linen
from vmc.models.unary import Unary
from vmc.spaces.fermions import permutation_signs, positions
from vmc.spaces.groups import Group
from vmc.spaces.sites import SPINS, Levels
from vmc.wavefunction.fast_paths import (
    FastPaths,
    Images,
    Projection,
    Subprojection,
    Variables,
    fast_paths,
)
from vmc.wavefunction.inspection import name_of


@dataclass(frozen=True, eq=False)
class Projector:
    """psi(x) = mean over g of conj(characters[g]) sign(gx) f(gx)."""

    group: Group
    characters: np.ndarray
    sign_rule: np.ndarray | None = None
    """Signs that the group does not preserve, and that must therefore be summed over with f."""
    levels: Levels = SPINS
    n_fermions: int = 0
    """The number of fermions in x, if it is fixed. Each image then has the sign of their order."""
    has_only_signs: bool = False
    """Whether f and the weights are real, so that the phase has no derivative but rounding.

    Complex weights then count by their real parts, which project on momenta k and -k together."""
    subgroups: tuple[np.ndarray, ...] = ()
    """The images of ever larger subgroups, on which training can start at a lower cost."""

    def on_subgroup(self, kept: np.ndarray) -> "Projector":
        """Return the projector on one of the `subgroups`."""
        return replace(self, group=self.group[kept], characters=self.characters[kept], subgroups=())

    def on_unary(self) -> "Projector":
        """Return the projector for a model of the unary spins."""
        rule = None if self.sign_rule is None else self.sign_rule.repeat(self.levels.width)
        group = self.levels.on_unary(self.group)
        return Projector(group, self.characters, rule, subgroups=self.subgroups)

    @property
    def weights(self) -> np.ndarray:
        """Real only if all are positive, since log psi is otherwise complex."""
        weights = np.conj(self.characters) / len(self.group)
        return weights.real if np.allclose(self.characters, 1) else weights.astype(complex)

    @property
    def slopes(self) -> np.ndarray | float:
        """log sign(x) = slopes . (the unary spins of x) + a constant."""
        if self.sign_rule is None:
            return 0.0
        return -0.5j * np.angle(self.sign_rule).repeat(self.levels.width)

    def log_images(self, x: Array, log_model: Callable[[Array], Array]) -> Array:
        """Return log(sign(gx) f(gx)), [..., elements], or an output of a wrong shape as it is."""
        images = self.group.images(x)
        logs = log_model(images.reshape(-1, x.shape[-1]))
        if logs.shape != (images.size // x.shape[-1],):
            return logs
        logs = logs.reshape(images.shape[:-1]).astype(jnp.result_type(logs, jnp.float64))
        if self.sign_rule is not None:
            logs += self.levels.unary(images) @ self.slopes
        if self.n_fermions:
            filled = positions(x * self.levels.are_fermions, self.n_fermions)
            signs = permutation_signs(self.group.permutations, filled)
            logs += 1j * np.pi * (signs < 0)
        return logs


class Projected(nn.Module):
    """A model under a `Projector`.

    The weights are a variable, so that one compiled step can try several sectors.
    """

    model: nn.Module
    projector: Projector

    @property
    def label(self) -> str:
        """Messages name the user's model."""
        return name_of(self.model)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [..., sites]."""
        weights = self.variable("sector", "weights", lambda: jnp.asarray(self.projector.weights))
        terms = self.projector.log_images(x, self.model)
        if terms.shape != (*x.shape[:-1], len(self.projector.group)):
            return terms  # The check of the output's shape then names the fault.
        if not self.projector.has_only_signs:
            return log_weighted_sum(terms, weights.value)
        total = log_weighted_sum(terms, weights.value.real.astype(complex))
        return jax.lax.complex(total.real, jax.lax.stop_gradient(total.imag))

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        """Offer the model's updates for a sum of its images, if it has any."""
        inner = fast_paths(self.model)

        def updates(variables: Variables, outer: Images) -> FastUpdates | None:
            if inner.updates is None or outer.group is not None:
                return None
            within, weights = self._within_and_weights(variables)
            # Slopes on each image are slopes on x, for the group leaves those of `Unary` unchanged.
            slopes = outer.slopes + self.projector.slopes
            return inner.updates(within, Images(self.projector.group, weights, slopes))

        return FastPaths(
            updates,
            inner.knows_its_sites,
            subprojections=self.subprojections,
            projection=self.projection,
        )

    @nn.nowrap
    def projection(self, variables: Variables) -> Projection:
        """Return the model within, and how its images make psi."""
        (within, weights), group = self._within_and_weights(variables), self.projector.group

        def log_terms(x: Array, log_model: Callable[[Array], Array]) -> Array:
            return self.projector.log_images(x, log_model) + signed_log(weights)

        return Projection(self.model, within, weights, group.image, group.inverses.image, log_terms)

    @nn.nowrap
    def _within_and_weights(self, variables: Variables) -> tuple[Variables, Array]:
        within = {name: tree["model"] for name, tree in variables.items() if "model" in tree}
        weights = variables["sector"]["weights"]
        return within, weights.real if self.projector.has_only_signs else weights

    @nn.nowrap
    def subprojections(self) -> list[Subprojection]:
        """Return a projection for each of the `Projector.subgroups`."""
        return [
            Subprojection(Projected(self.model, self.projector.on_subgroup(kept)), kept)
            for kept in self.projector.subgroups
        ]


def unprojected(model: nn.Module) -> nn.Module:
    """Return the model whose images are summed, or else the model itself."""
    if isinstance(model, Unary):
        return unprojected(model.inner)
    return unprojected(model.model) if isinstance(model, Projected) else model


def n_images(model: nn.Module) -> int:
    """Return how many images of a configuration a model sums."""
    if isinstance(model, Unary):
        return n_images(model.inner)
    return len(model.projector.group) if isinstance(model, Projected) else 1


def subprojections(model: nn.Module) -> list[Subprojection]:
    """Return the cheaper projections on which a model's training can start."""
    return fast_paths(model).subprojections()


def project(
    model: nn.Module | nnx.Module,
    group: ArrayLike,
    characters: ArrayLike | None = None,
    spin_flip: int | None = None,
) -> nn.Module:
    """Return a model with psi(x[group[g]]) = characters[g] psi(x).

    Args:
        model: Any flax module.
        group: A NetKet PermutationGroup, or an array of permutations, [elements, sites].
        characters: One for each element, as in a row of `group.character_table()`. By default, 1.
        spin_flip: 1 or -1, for psi(-x) = spin_flip psi(x) as well.
    """
    elements = Group.of_sites(group)
    values = np.ones(len(elements)) if characters is None else np.asarray(characters)
    if values.shape != (len(elements),) or not elements.is_character(values):
        raise InputError(
            f"The characters must be those of a one-dimensional representation: {len(elements)} "
            "numbers of modulus 1, one for each distinct element, that multiply as the elements do."
        )
    if spin_flip not in (None, 1, -1):
        raise InputError(f"spin_flip is {spin_flip}, but it must be 1, -1 or None.")
    if spin_flip is not None:
        elements, values = elements.with_spin_flip(), np.append(values, spin_flip * values)
    return Projected(as_linen(model), Projector(elements, values))
