"""The pair-product state, times a Jastrow factor and an RBM."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.models.common import log_weighted_sum
from vmc.models.pairs.compiled import PairUpdatesWithKernels
from vmc.models.pairs.factor import CorrelationFactor
from vmc.models.pairs.pairing import Pairing
from vmc.models.pairs.tying import Tying
from vmc.models.pairs.updates import PairUpdates
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables
from vmc.wavefunction.inspection import widened
from vmc.wavefunction.psi import Params


@dataclass(frozen=True, eq=False)
class PairCorrelations:
    """The shape of the `CorrelationFactor`. It has the symmetry of the pairs' sublattice."""

    pairing: Pairing
    has_jastrow: bool
    n_filters: int
    """Each filter gives the RBM one hidden unit for each translation of the sublattice."""

    @property
    def n_species(self) -> int:
        """The species with their own weights. A factor of the charges keeps the total spin."""
        pairing = self.pairing
        return pairing.space.size // pairing.n_sites if pairing.total_spin is None else 1

    @property
    def has_bias(self) -> bool:
        """Without a bias, the RBM is even under a flip of all spins, as a singlet is."""
        return not (self.pairing.is_of_spins and self.pairing.form == "singlet")

    @cached_property
    def inputs(self) -> np.ndarray:
        """The filters' row for each unary spin, under each translation: [translations, spins]."""
        pairing = self.pairing
        species, sites = np.divmod(np.arange(pairing.space.size), pairing.n_sites)
        moved = pairing.sublattice.permutations[:, sites]
        return moved + species % self.n_species * pairing.n_sites

    @cached_property
    def tying(self) -> Tying:
        """From the Jastrow factor's parameters to its couplings."""
        size = self.n_species * self.pairing.n_sites
        tying = self.pairing.sublattice.periodic().tying((size, size), self.n_species, mirror=1)
        rows = np.arange(self.pairing.space.size) % size
        return Tying(*(table[np.ix_(rows, rows)] for table in tying)).without_diagonal()

    def factor(self, params: Params) -> CorrelationFactor:
        """Return the factor of these parameters."""
        n_spins, dtype = self.pairing.space.size, params["pairs"].dtype
        couplings, kernel = jnp.zeros((n_spins, n_spins), dtype), jnp.zeros((n_spins, 0), dtype)
        if self.has_jastrow:
            couplings = self.tying.matrix(params["jastrow"])
        if self.n_filters:
            kernel = params["filters"][self.inputs.T].reshape(n_spins, -1)
        bias = params.get("bias", jnp.zeros(self.n_filters, dtype))
        return CorrelationFactor(couplings, kernel, jnp.tile(bias, len(self.inputs)))


@dataclass(frozen=True, eq=False)
class PairStart:
    """The pairs that a model starts from, as parameters. Noise frees them of any symmetry."""

    pairs: np.ndarray
    noise: np.ndarray
    """The spread of each parameter."""

    def drawn(self, key: Array, dtype: np.dtype) -> Array:
        """Return the parameters."""
        noise = self.noise * jax.random.normal(key, self.pairs.shape, dtype)
        return noise + (self.pairs if dtype.kind == "c" else self.pairs.real)


class PairProduct(nn.Module):
    """psi(x) = factor(x) sum over rotations of weight Pf X[occupied, occupied]: see `Pairing`."""

    correlations: PairCorrelations
    start: PairStart
    param_dtype: np.dtype
    init_scale: float = 0.01
    """Of the RBM's weights."""

    @nn.compact
    def __call__(self, x: Array, backflow: Array | None = None) -> Array:
        """Return `log_psi` with the module's own parameters."""
        shape, dtype = self.correlations, self.param_dtype
        params = {"pairs": self.param("pairs", self.start.drawn, dtype)}
        if shape.has_jastrow:
            sizes = (shape.tying.n_parameters,)
            params["jastrow"] = self.param("jastrow", nn.initializers.zeros, sizes, dtype)
        if shape.n_filters:
            init, n_inputs = nn.initializers.normal(self.init_scale), shape.inputs.max() + 1
            params["filters"] = self.param("filters", init, (n_inputs, shape.n_filters), dtype)
            if shape.has_bias:
                params["bias"] = self.param("bias", init, (shape.n_filters,), dtype)
        return self.log_psi(params, x, backflow)

    @nn.nowrap
    def log_psi(self, params: Params, x: Array, backflow: Array | None) -> Array:
        """Return log psi for configurations [n, sites], and -inf outside the sector.

        Any `backflow` [n, size, size] is added to the occupied pairs.
        """
        pairing, (layers, factor) = self.correlations.pairing, self.parts(params)
        spins = pairing.space.levels.unary(x)
        blocks = pairing.blocks(layers, spins)
        logs = pairing.log_values(blocks if backflow is None else blocks + backflow[:, None])
        total = log_weighted_sum(logs, jnp.asarray(pairing.rotations[1], complex))
        if not jnp.iscomplexobj(layers):
            # The phase is 0 or pi, and has no derivative but rounding.
            total = jax.lax.complex(total.real, jax.lax.stop_gradient(total.imag))
        total += pairing.log_order(spins) + factor.log(spins)
        return jnp.where(pairing.space.contains(x), total, -jnp.inf)

    @nn.nowrap
    def parts(self, params: Params) -> tuple[Array, CorrelationFactor]:
        """Return the `Pairing.layers` and the factor."""
        params, pairing = widened(params), self.correlations.pairing
        layers = pairing.layers(pairing.tying.matrix(params["pairs"]))
        return layers, self.correlations.factor(params)

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates, knows_its_sites=not self.correlations.pairing.is_of_spins)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> PairUpdates:
        """Return ratios that cost a few look-ups for each image."""
        assert not np.any(images.slopes), "A pair product takes no sign rule."
        pairing, params = self.correlations.pairing, widened(variables["params"])
        return PairUpdatesWithKernels(pairing, self.parts, params, images)
