"""What a model can offer beyond its amplitudes. Each path gives the numbers of the plain one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.backends import GramFactor
from vmc.kernels.updates import ElectronKernel, FastUpdates
from vmc.parallel.communicator import PyTree
from vmc.spaces.groups import Group

Variables = dict[str, PyTree]
"""What flax calls so: the parameters, and the model's other collections."""


class Images(NamedTuple):
    """The sum over g of weights[g] exp(slopes . gx) psi(gx)."""

    group: Group | None
    weights: Array | np.ndarray
    slopes: np.ndarray | float


PSI_ITSELF = Images(None, np.ones(1), 0.0)


class Subprojection(NamedTuple):
    """A model that sums only some of another's images."""

    model: nn.Module
    images: np.ndarray


class Projection(NamedTuple):
    """psi(x) = sum over g of weights[g] phi(gx), up to signs, taken apart."""

    model: nn.Module
    variables: Variables
    """Those two are phi."""
    weights: Array
    image: Callable[[Array, Array], Array]
    preimage: Callable[[Array, Array], Array]
    """From x [..., sites] and g [...] to gx, and to the configuration whose image is x."""
    log_terms: Callable[[Array, Callable[[Array], Array]], Array]
    """From x [n, sites] and any form of log phi to the logarithms of the terms, [n, images]."""


class FastPaths(NamedTuple):
    """What a model's method `fast_paths()` returns."""

    updates: Callable[[Variables, Images], FastUpdates | None] | None = None
    """Ratios under flips of a few unary spins, for a sum of the model's images, if it has those."""
    knows_its_sites: bool = False
    """Whether `updates` is for the model's own sites. Otherwise, it is for spins one half alone."""
    gram_factors: Callable[[Variables, Array], list[GramFactor]] | None = None
    """The log-derivatives at walkers [n, sites], up to a constant, as structured terms."""
    spin_energies: Callable[[Variables, Array, Array, Array], tuple[Array, Array]] | None = None
    """From SU(2) walkers, an exchange and a field to the local energy of each."""
    for_system: Callable[[Variables, Array], tuple[nn.Module, Variables]] | None = None
    """From one walker to a cheaper model of its system, with all that is shared computed once."""
    for_state: Callable[[int], nn.Module] | None = None
    """The same function, with initial parameters that aim at an excited state."""
    numba_electrons: Callable[[Variables], ElectronKernel] | None = None
    """For electrons in real space, on a CPU."""
    subprojections: Callable[[], list[Subprojection]] = list
    """For a projection: those on ever larger subgroups, with the same parameters."""
    projection: Callable[[Variables], Projection] | None = None
    """For a projection: its parts."""


def fast_paths(model: nn.Module) -> FastPaths:
    """Return the paths that a model offers, or none if a subclass has changed the function."""
    for cls in type(model).__mro__:
        if "fast_paths" in vars(cls):
            return FastPaths(*model.fast_paths())
        if "__call__" in vars(cls):
            break
    return FastPaths()
