"""How psi changes under local moves: the contract of all back ends, and its form in JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.chunks import map_wanted
from vmc.kernels.flips import Proposal, flipped
from vmc.parallel.communicator import PyTree

Cache = PyTree
"""What a model remembers of some walkers: a pytree, which only its own `Updates` reads."""


class Walkers(NamedTuple):
    """The chains within a sweep, with one row for each."""

    x: Array
    memo: PyTree
    """What the rule remembers."""
    accepted: Array
    """The count of accepted proposals."""


class Moves(NamedTuple):
    """How the chains move."""

    rule: Any
    """A `vmc.samplers.rules.Rule`. Compiled kernels read its `tables`."""
    powers: Array
    """Each chain samples |psi|^power, [n]."""


class Updates(Protocol):
    """Ratios of amplitudes, and sweeps, at fixed parameters. Each back end has its own.

    Where moves are flips, the walkers x are unary spins.
    """

    @property
    def usable(self) -> Array | bool:
        """False if these parameters could overflow the tables; the whole model then runs."""

    @property
    def derivatives(self) -> Callable[[Array], PyTree] | None:
        """Any kernel from walkers to O, nested like the last keys of the parameters' paths."""

    def start(self, x: Array, /) -> Cache:
        """Return the cache of the walkers x, [n, N]."""

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        """Return psi(x') / psi(x) where `wanted` [n, m], and 0 elsewhere.

        x' is a walker with the spins in one row of its `flips` [n or 1, m, k] flipped.
        """

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        """Take one Metropolis step in each chain for each row of its noise, [n, proposals, k]."""


@runtime_checkable
class HasAmplitudes(Protocol):
    """`Updates` with a kernel that is faster than the model itself."""

    def log_amplitudes(self, x: Array) -> Array:
        """Return the model's output for unary spins. It cannot be differentiated."""


@runtime_checkable
class HasLogTerms(Protocol):
    """`Updates` of a sum of images, with a kernel for its terms."""

    def log_terms(self, x: Array) -> Array:
        """Return their logarithms for unary spins, [n, images], up to a phase of each walker."""


@runtime_checkable
class HasJointDerivatives(Protocol):
    """`Updates` whose ratios and derivatives share most of their work."""

    most_flips: int

    def ratios_and_derivatives(self, x: Array, flips: Array, wanted: Array) -> tuple[Array, PyTree]:
        """Return `ratios` for changes of up to `most_flips`, and `derivatives`."""


class ElectronKernel(Protocol):
    """A faster form of a model of electrons in real space. It cannot be differentiated."""

    def log_amplitudes(self, x: Array) -> Array:
        """Return the model's output for walkers [n, coordinates]."""

    def gradient_and_laplacian(self, x: Array) -> tuple[Array, Array]:
        """Return the gradient and the Laplacian of log |psi|, [n, 3 electrons] and [n]."""


@runtime_checkable
class HasLargeCache(Protocol):
    """`Updates` that keep far more of a walker than the model needs for its amplitude."""

    @property
    def most_walkers(self) -> int:
        """How many should be swept at once."""


@runtime_checkable
class HasJaxForm(Protocol):
    """Fast updates that follow one proposal at a time. They are the reference for any kernel."""

    @property
    def usable(self) -> Array | bool:
        """As for `Updates`."""

    def start(self, x: Array) -> Cache:
        """Return a cache whose leaves have one row for each walker."""

    def propose(self, cache: Cache, x: Array, proposal: Proposal) -> tuple[Array, Cache]:
        """Return log(psi(proposal) / psi(x)), [n], and the cache if the moves are accepted."""


class FastUpdates:
    """What a model offers for flips of a few spins. It may also be a `HasJaxForm`.

    Where it has no kernels for a back end, that form serves, and without it the whole model runs.
    """

    has_only_hops = False
    """Whether each move flips just two spins."""

    @property
    def usable(self) -> Array | bool:
        """As for `Updates`."""
        return True

    @property
    def walker_bytes(self) -> int:
        """The most bytes held for one walker, if that may set the size of a GPU's chunks."""
        return 0

    def numba_form(self) -> Updates | None:
        """Return kernels of `vmc.kernels.cpu`, unless its size or its precision has none."""
        return None

    def cuda_form(self) -> Updates | None:
        """Return kernels of `vmc.kernels.cuda`, unless its size or its precision has none."""
        return None


class FullEvaluation(NamedTuple):
    """The JAX form of any model: evaluate it on each proposal."""

    log_model: Callable[[Array], Array]
    usable: bool = True

    def start(self, x: Array) -> Array:
        """Return log psi, which is all that needs caching."""
        return self.log_model(x)

    def propose(self, cache: Array, x: Array, proposal: Proposal) -> tuple[Array, Array]:
        log_psi = self.log_model(proposal.x) if proposal.log_psi is None else proposal.log_psi
        return log_psi - cache, log_psi


@dataclass(frozen=True)
class JaxUpdates:
    """The JAX back end of `Updates`, for any device and any rule."""

    form: HasJaxForm
    chunk_size: int
    derivatives: None = None

    @property
    def usable(self) -> Array | bool:
        """Whether the form's tables hold these parameters."""
        return self.form.usable

    def start(self, x: Array) -> Cache:
        return self.form.start(x)

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        """Pack the wanted flips into chunks, and propose each."""

        def ratio(walkers: Array, slots: Array) -> Array:
            old, sites = x[walkers], flips[walkers % len(flips), slots]
            proposal = Proposal(flipped(old, sites), sites)
            rows = jax.tree.map(lambda leaf: leaf[walkers], cache)
            return jnp.exp(self.form.propose(rows, old, proposal)[0])

        return map_wanted(ratio, wanted, self.chunk_size)

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        """Advance all chains side by side, one proposal after the other."""

        def step(carry: tuple[Cache, Walkers], noise: Array) -> tuple[PyTree, None]:
            cache, (x, memo, accepted) = carry
            proposal, correction, new_memo = moves.rule.propose(memo, x, noise)
            log_ratio, new_cache = self.form.propose(cache, x, proposal)
            # The ratio of two zeros is NaN. A walker that started on a node must walk off it.
            odds = jnp.where(jnp.isnan(log_ratio.real), 1, jnp.exp(moves.powers * log_ratio.real))
            accept = noise[:, -1] < odds * correction

            def choose(new: Array, old: Array) -> Array:
                return jnp.where(accept.reshape(-1, *(1,) * (old.ndim - 1)), new, old)

            cache, x, memo = jax.tree.map(
                choose, (new_cache, proposal.x, new_memo), (cache, x, memo)
            )
            return (cache, Walkers(x, memo, accepted + accept)), None

        return jax.lax.scan(step, (cache, chains), noise.swapaxes(0, 1))[0]
