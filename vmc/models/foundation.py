"""One model for a family of spin Hamiltonians: a graph network that emits a tree's tensors.

For each merge, the network reads the couplings and writes an effective Hamiltonian of the merged
spins, with fields that stand for all others, and an imaginary time. The merge's tensor spans what
that evolution leaves of fixed starting vectors. So no parameter depends on the number of spins.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.models.tree import SPIN, Route, Tensors, Tree, packed, ranks
from vmc.spaces.quaternions import QuaternionSpace
from vmc.wavefunction.fast_paths import FastPaths, Variables

_Dense = functools.partial(nn.Dense, param_dtype=float)
_Head = functools.partial(_Dense, kernel_init=nn.initializers.zeros)
_SQUARINGS = 6
# Longer times would leave the higher vectors to rounding.
_LONGEST_TIME, _FIRST_TIME = 24.0, 1.0
# It keeps the spin of a leaf without a site up, in units of the couplings.
_PINNING_FIELD = np.array([0, 0, -1.5])


def along(route: Array, exchange: Array, field: Array) -> tuple[Array, Array]:
    """Return J and h in the order of the leaves, in units of their root mean square on a site."""
    is_real = route >= 0
    exchange = exchange[route][:, route] * (is_real[:, None] & is_real)[..., None, None]
    field = field[route] * is_real[:, None]
    unit = jnp.sqrt(((exchange**2).sum() / 3 + (field**2).sum()) / is_real.sum())
    return exchange / unit, jnp.where(is_real[:, None], field / unit, _PINNING_FIELD)


def _evolved(hamiltonian: Array, time: Array, rank: int) -> Array:
    """Return orthonormal vectors that span exp(-time H) applied to fixed ones."""
    size = len(hamiltonian)
    identity, step = jnp.eye(size), hamiltonian * time / 2**_SQUARINGS
    step -= jnp.trace(step) / size * identity
    evolution = identity - step + step @ step / 2
    for _ in range(_SQUARINGS):
        evolution = evolution @ evolution
        evolution /= jax.lax.stop_gradient(jnp.trace(evolution).real)
    # The lowest vectors of both halves come first, so their products are the likeliest.
    order = np.add.outer(*[np.arange(round(size**0.5))] * 2).ravel().argsort(kind="stable")
    waves = np.exp(1j * np.sqrt(2) * np.outer(np.arange(1, size + 1), np.arange(1, rank + 1)) ** 2)
    start = np.eye(size)[:, order[:rank]] + 0.3 * waves / size**0.5
    return jnp.linalg.qr(evolution @ start + 1e-9 * start)[0]


class Emitter(nn.Module):
    """From J [leaves, leaves, 3, 3] and h [leaves, 3], as `along` gives them, to tensors."""

    width: int = 32
    depth: int = 2
    rank: int = 8

    def setup(self) -> None:
        """Share all layers among the levels."""
        self.embed_site, self.embed_bond = _Dense(self.width), _Dense(self.width)
        self.messages = [_Dense(self.width) for _ in range(self.depth)]
        self.updates = [_Dense(self.width) for _ in range(self.depth)]
        self.mixing = [_Head(3) for _ in range(self.depth)]
        self.site_hidden, self.bond_hidden = _Dense(self.width), _Dense(self.width)
        self.site_head, self.bond_head, self.time_head = _Head(3), _Head(1), _Head(1)

    def __call__(self, exchange: Array, field: Array) -> Tensors:
        """Return an isometry for each merge."""
        n_leaves = len(field)
        sites, bonds, moments = self._read(exchange, field)
        sizes, merges = ranks(n_leaves, 2, self.rank), []
        spins = jnp.tile(SPIN, (n_leaves, 1, 1, 1))
        blocks = jnp.einsum("ka,aij->kij", field, SPIN)
        for level, rank in enumerate(sizes[1:]):
            terms = self._effective(level, exchange, field, sites, bonds, moments)
            halves = (a.reshape(-1, 2, *a.shape[1:]) for a in (spins, blocks))
            merge, spins, blocks = jax.vmap(functools.partial(_merge, rank=rank))(*halves, *terms)
            merges.append(merge)
        return Tensors(jnp.tile(jnp.eye(2, dtype=complex), (n_leaves, 1, 1)), merges)

    def _read(self, exchange: Array, field: Array) -> tuple[Array, Array, Array]:
        """Return features of sites and bonds, which no rotation changes, and a moment per site."""
        strength = (exchange**2).sum(axis=(2, 3)) / 3
        twist = (exchange * exchange.swapaxes(2, 3)).sum(axis=(2, 3)) / 3
        trace, size = jnp.trace(exchange, axis1=2, axis2=3) / 3, (field**2).sum(axis=1)
        sites = nn.silu(self.embed_site(jnp.column_stack([size, strength.sum(axis=1)])))
        moments = -field / jnp.sqrt(1 + size)[:, None] / 4
        for message, update, mixing in zip(self.messages, self.updates, self.mixing, strict=True):
            pulls = jnp.einsum("ijab,jb->ija", exchange, moments)
            scalars = strength, twist, trace, (pulls * moments[:, None]).sum(axis=2)
            bonds = self.embed_bond(jnp.stack(scalars, axis=2)) + sites + sites[:, None]
            heard = (jnp.sqrt(strength)[..., None] * nn.silu(message(nn.silu(bonds)))).sum(axis=1)
            sites += nn.silu(update(jnp.hstack([sites, heard])))
            vectors = jnp.stack([field, pulls.sum(axis=1), moments], axis=2)
            moments += (vectors * mixing(sites)[:, None]).sum(axis=2)
            moments /= jnp.sqrt(1 + (moments**2).sum(axis=1, keepdims=True))
        return sites, nn.silu(bonds), moments

    def _effective(
        self, level: int, exchange: Array, field: Array, sites: Array, bonds: Array, moments: Array
    ) -> tuple[Array, ...]:
        """Return, for each node, true and effective couplings across it, fields, and a time."""
        n_leaves, half = len(field), 2**level
        node, nodes = np.arange(n_leaves) // (2 * half), np.arange(n_leaves // (2 * half))
        outside = exchange * (node[:, None] != node)[..., None, None]
        exposure = (outside**2).sum(axis=(1, 2, 3)) / 3
        context = jnp.column_stack([sites, exposure, exposure > 0, np.full(n_leaves, level / 2)])
        hidden = nn.silu(self.site_hidden(context))
        vectors = jnp.stack([field, jnp.einsum("ijab,jb->ia", outside, moments), moments], axis=2)
        fields = (vectors * self.site_head(hidden)[:, None]).sum(axis=2)
        gains = 1 + self.bond_head(nn.silu(self.bond_hidden(bonds + hidden + hidden[:, None])))

        def across(table: Array) -> Array:
            blocks = table.transpose(0, 2, 1, 3).reshape((len(nodes), 2, 3 * half) * 2)
            return blocks[nodes, 0, :, nodes, 1]

        pooled = hidden.reshape(len(nodes), -1, self.width).mean(axis=1)
        times = _LONGEST_TIME * nn.sigmoid(
            self.time_head(pooled)[:, 0] + np.log(_FIRST_TIME / _LONGEST_TIME)
        )
        return (
            across(exchange),
            across(exchange * gains[..., None]),
            fields.reshape(len(nodes), -1),
            times,
        )


def _merge(
    spins: Array,
    blocks: Array,
    true: Array,
    effective: Array,
    fields: Array,
    time: Array,
    rank: int,
) -> tuple[Array, Array, Array]:
    """Return a node's tensor, and its spins and its Hamiltonian in the basis that this keeps."""
    size = blocks.shape[-1]
    one = jnp.eye(size)

    def joined(couplings: Array, inner: Array) -> Array:
        pairs = jnp.einsum("iab,icd->acbd", spins[0], jnp.tensordot(couplings, spins[1], 1))
        return pairs.reshape(size**2, -1) + jnp.kron(inner[0], one) + jnp.kron(one, inner[1])

    if rank == size**2:
        basis = jnp.eye(rank, dtype=complex)
    else:
        shifts = jnp.einsum("si,siab->sab", fields.reshape(2, -1), spins)
        basis = _evolved(joined(effective, blocks + shifts), time, rank)
    tensor = basis.reshape(size, size, rank)
    left = jnp.einsum("abm,iac,cbn->imn", tensor.conj(), spins[0], tensor)
    right = jnp.einsum("abm,ibc,acn->imn", tensor.conj(), spins[1], tensor)
    return tensor, jnp.concatenate([left, right]), basis.conj().T @ joined(true, blocks) @ basis


@dataclass(frozen=True, eq=False)
class Family:
    """The Hamiltonians of a run, padded to one size."""

    space: QuaternionSpace
    exchange: np.ndarray
    field: np.ndarray
    routes: np.ndarray


class Foundation(nn.Module):
    """The tree that the emitter gives for each walker's system."""

    family: Family
    emitter: Emitter

    def __call__(self, x: Array) -> Array:
        """Return log psi for walkers of any systems. `for_system` is far cheaper for one."""
        if self.is_initializing():
            self.emitter(*self._couplings(x[0])[1:])
        variables = {"params": {"emitter": self.emitter.variables["params"]}}

        def at(walker: Array) -> Array:
            tree, emitted = self.for_system(variables, walker)
            return tree.apply(emitted, walker[None])[0]

        return jax.vmap(at)(x)

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(for_system=self.for_system)

    @nn.nowrap
    def for_system(self, variables: Variables, walker: Array) -> tuple[nn.Module, Variables]:
        """Return the plain tree of a walker's system, and its variables."""
        route, *couplings = self._couplings(walker)
        emitter = self.emitter.clone(parent=None)
        tensors: Any = emitter.apply({"params": variables["params"]["emitter"]}, *couplings)
        family = self.family
        tree = Tree(Route(family.routes[0]), family.space.n_sites, 2, emitter.rank, parent=None)
        return tree, {"params": packed(tensors), "route": {"sites": route}}

    @nn.nowrap
    def _couplings(self, walker: Array) -> tuple[Array, ...]:
        family, system = self.family, self.family.space.system(walker)
        tables = (jnp.asarray(t)[system] for t in (family.routes, family.exchange, family.field))
        return (route := next(tables)), *along(route, *tables)
