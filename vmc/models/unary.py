"""Any model of spins one half as a model of sites with levels."""

from collections.abc import Callable

from flax import linen as nn
from jax import Array

from vmc.errors import InputError
from vmc.kernels.backends import GramFactor
from vmc.kernels.updates import FastUpdates
from vmc.spaces.base import Space, levels_of
from vmc.spaces.foreign import as_space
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


class Unary(nn.Module):
    """psi(x) = f(the unary spins of x) times the sites' coherent states. It has f's variables.

    So each level has weights of its own. The second factor gives bosons their 1 / sqrt(n!) from the
    start, also at high levels that training seldom sees.
    """

    inner: nn.Module
    levels: Levels
    n_sites: int

    @property
    def label(self) -> str:
        """Messages name the model within."""
        return name_of(self.inner)

    def setup(self) -> None:
        """Add no level to the variables."""
        nn.share_scope(self, self.inner)

    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites]."""
        spins = self.levels.unary(x)
        return self.inner(spins) + spins @ self.levels.envelope(self.n_sites)

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        paths, slopes = fast_paths(self.inner), self.levels.envelope(self.n_sites)

        def updates(variables: Variables, images: Images) -> FastUpdates | None:
            if paths.updates is None or images.group is not None:
                return None
            return paths.updates(variables, images._replace(slopes=slopes))

        def gram_factors(variables: Variables, x: Array) -> list[GramFactor]:
            assert paths.gram_factors is not None
            return paths.gram_factors(variables, self.levels.unary(x))

        def subprojections() -> list[Subprojection]:
            parts = paths.subprojections()
            return [each._replace(model=self.clone(inner=each.model)) for each in parts]

        return FastPaths(
            updates,
            knows_its_sites=True,
            subprojections=subprojections,
            gram_factors=gram_factors if paths.gram_factors else None,
            projection=self.projection if paths.projection else None,
        )

    @nn.nowrap
    def projection(self, variables: Variables) -> Projection:
        """Return the parts of the projection within, for configurations of the sites."""
        parts, levels = fast_paths(self.inner).projection(variables), self.levels  # type: ignore[misc]

        def on_sites(move: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
            return lambda x, g: levels.from_unary(move(levels.unary(x), g)).astype(x.dtype)

        def log_terms(x: Array, log_model: Callable[[Array], Array]) -> Array:
            return parts.log_terms(
                levels.unary(x), lambda spins: log_model(levels.from_unary(spins).astype(x.dtype))
            )

        moves = on_sites(parts.image), on_sites(parts.preimage)
        model = self.clone(inner=parts.model)
        return Projection(model, parts.variables, parts.weights, *moves, log_terms)


def on_levels(model: nn.Module, space: Space) -> nn.Module:
    """Return a model of spins one half as one of a space's sites, with weights for each level."""
    if (levels := levels_of(space := as_space(space))) is None:
        raise InputError("on_levels needs a space of spins, bosons or fermions.")
    return model if levels == SPINS else Unary(model, levels, space.size)
