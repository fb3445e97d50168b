"""A determinant for each species of fermions, times a Jastrow factor of the occupations."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.flips import Proposal
from vmc.kernels.updates import FastUpdates
from vmc.models.determinants import log_determinant_sum, signed_log
from vmc.models.jastrow import Jastrow, JastrowUpdates
from vmc.parallel.communicator import PyTree
from vmc.spaces.fermions import FermionSpace, hop_signs, positions
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables
from vmc.wavefunction.inspection import widened


@dataclass(frozen=True, eq=False)
class MeanField:
    """The orbitals that a model starts from."""

    space: FermionSpace
    orbitals: np.ndarray
    """[determinants, sites, fermions], with the species side by side. For one full determinant of
    all species, [determinants, modes, fermions]."""

    @property
    def is_full(self) -> bool:
        """Whether each orbital has a part in both species."""
        return self.orbitals.shape[1] > self.space.n_orbitals

    @property
    def species(self) -> np.ndarray:
        """The species of each fermion."""
        return np.repeat(np.arange(len(self.space.counts)), self.space.counts)

    def as_full(self) -> "MeanField":
        """Return the same state as full determinants, in which the other species' part is 0."""
        parts = [self.orbitals * (self.species == each) for each in range(len(self.space.counts))]
        return MeanField(self.space, np.concatenate(parts, axis=1))

    @property
    def columns(self) -> list[slice]:
        """The fermions of each species."""
        ends = np.cumsum(self.space.counts)
        return [slice(end - n, end) for end, n in zip(ends, self.space.counts, strict=True)]

    def perturbed(self, key: Array, count: int, scale: float) -> Array:
        """Return determinants with noise. Exact orbitals have nodes that the true state lacks."""
        copies = self.orbitals[np.arange(count) % len(self.orbitals)]
        noise = jax.random.normal(key, copies.shape, self.orbitals.dtype)
        return copies + scale * noise / copies.shape[1] ** 0.5

    @property
    def n_parts(self) -> int:
        """The real numbers in one entry of an orbital."""
        return 1 + np.iscomplexobj(self.orbitals)

    def joined(self, parts: Array) -> Array:
        """Return entries [..., k] from a real network's output [..., n_parts * k]."""
        return parts if self.n_parts == 1 else jax.lax.complex(*jnp.split(parts, 2, axis=-1))

    def sites(self, x: Array) -> Array:
        """Return where each fermion is, [n, fermions]."""
        return positions(x, self.space.n_fermions) % self.space.n_orbitals


class _Cache(NamedTuple):
    ratios: Array
    """The determinant's ratio if a fermion moved to a site, [n, sites, fermions]."""
    fermions: Array
    """The fermion in each occupied mode, [n, modes]."""
    jastrow: PyTree


class SlaterUpdates(FastUpdates):
    """A hop changes one row, so the ratios change by rank one."""

    has_only_hops = True

    def __init__(self, start: MeanField, orbitals: Array, jastrow: JastrowUpdates) -> None:
        self._start, self._orbitals, self._jastrow = start, widened(orbitals), jastrow

    def start(self, x: Array) -> _Cache:
        """Return orbitals @ inverse(their occupied rows)."""
        spins, x = x, x > 0
        rows = self._orbitals[self._start.sites(x)]
        ratios = []
        for species in self._start.columns:
            inverse = jnp.linalg.inv(rows[:, species, species])
            ratios.append(jnp.einsum("sk,nkf->nsf", self._orbitals[:, species], inverse))
        fermions = jnp.cumsum(x, axis=1, dtype=jnp.int32) - 1
        return _Cache(jnp.concatenate(ratios, axis=2), fermions, self._jastrow.start(spins))

    def propose(self, cache: _Cache, x: Array, proposal: Proposal) -> tuple[Array, _Cache]:
        """Return the log-ratio of each hop, and the cache after it."""
        assert proposal.sites is not None
        space, walkers, (a, b) = self._start.space, jnp.arange(len(x)), proposal.sites.T
        target = jnp.where(x[walkers, a] > 0, b, a)
        fermion = cache.fermions[walkers, a + b - target]
        species, site = jnp.divmod(target, space.n_orbitals)
        ratio = cache.ratios[walkers, site, fermion]
        is_alike = self._start.species == species[:, None]
        row = is_alike * cache.ratios[walkers, site] - jax.nn.one_hot(fermion, space.n_fermions)
        column = cache.ratios[walkers, :, fermion] / ratio[:, None]
        change, jastrow = self._jastrow.propose(cache.jastrow, x, proposal)
        is_target = np.arange(space.size) == target[:, None]
        fermions = jnp.where(is_target, fermion[:, None], cache.fermions)
        after = _Cache(cache.ratios - column[:, :, None] * row[:, None], fermions, jastrow)
        sign = hop_signs(1 * (x > 0), proposal.sites[:, None])[:, 0]
        return change + signed_log(ratio * sign), after


class SlaterJastrow(nn.Module):
    """psi(n) = det(the orbitals' occupied rows) exp(sum_{i>j} W_ij s_i s_j), with s = 2 n - 1."""

    start: MeanField
    init_scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for occupations [n, modes]."""
        start = self.start
        orbitals = self.param("orbitals", lambda key: start.perturbed(key, 1, self.init_scale)[0])
        rows = orbitals[start.sites(x)][:, None]
        jastrow = Jastrow(init_scale=self.init_scale / x.shape[1], name="jastrow")(2 * x - 1)
        blocks = [rows[..., species, species] for species in start.columns]
        return jastrow + log_determinant_sum(blocks)

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates, knows_its_sites=True)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> SlaterUpdates | None:
        """Return ratios that cost a few look-ups, unless it is projected."""
        params = variables["params"]
        jastrow = Jastrow(parent=None).updates({"params": params["jastrow"]}, images)
        return None if jastrow is None else SlaterUpdates(self.start, params["orbitals"], jastrow)
