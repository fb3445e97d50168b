"""A flax model as a wave function: amplitudes, and their ratios by the fastest path."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jax import Array

from vmc.kernels.backends import BACKENDS, GramFactor, JaxBackend, Kernels
from vmc.kernels.chunks import map_chunks, map_wanted
from vmc.kernels.flips import MAX_FAST_FLIPS, PAIR, Changes, most_flipped
from vmc.kernels.updates import (
    ElectronKernel,
    FullEvaluation,
    HasAmplitudes,
    HasJaxForm,
    HasJointDerivatives,
    JaxUpdates,
    Updates,
)
from vmc.parallel.communicator import PyTree
from vmc.spaces.base import Continuum, Space, is_local
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.mixed import has_only_charges, weights_of
from vmc.spaces.sites import SPINS, Levels
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Projection, Variables, fast_paths
from vmc.wavefunction.layers import Layer
from vmc.wavefunction.precision import Precision, in_precision

Params = PyTree
T = TypeVar("T")
Mode = Literal["real", "complex", "holomorphic"]
ChangeRatios = Callable[[Array, Array], Array]
"""From walkers, and which of some changes are wanted, to psi(x') / psi(x)."""


@dataclass(frozen=True, eq=False)
class Ansatz:
    """All that is fixed about a wave function: psi(x) = sign(x) exp(model(x))."""

    model: nn.Module
    """Maps configurations [n, sites] to log-amplitudes [n]."""
    mode: Mode
    """How derivatives are taken: see `vmc.wavefunction.autodiff.jacobian`."""
    chunk_size: int
    kernels: Kernels = "jax"
    sign_rule: np.ndarray | None = None
    """One factor of modulus 1 for each site, which psi gets for each level below the top."""
    layers: tuple[Layer, ...] = ()
    """The linear layers whose inputs and outputs are known to give their derivatives."""
    levels: Levels | None = SPINS
    """What the sites are, unless they are continuous or of no known kind."""
    precision: Precision = "double"
    n_levels: int = 1
    """With more, each parameter has a first axis over them, and only `state(i)` has amplitudes."""
    confinement: Space | None = None
    """If set, ratios to configurations outside it are 0, whatever the model would say."""
    listed: FermionSpace | None = None
    """A space with fewer states than a step has model calls: see `Wavefunction.tabulated`."""
    most_gradients: int | None = None
    """If set, a derivative needs so much more memory than psi that it takes smaller chunks."""

    @property
    def gradient_chunk_size(self) -> int:
        """The most configurations in a call that differentiates the model."""
        return min(self.chunk_size, self.most_gradients or self.chunk_size)

    @property
    def paths(self) -> FastPaths:
        """What the model offers."""
        return fast_paths(self.model)

    @property
    def backend(self) -> JaxBackend:
        """What runs the hot loops."""
        return BACKENDS[self.kernels]

    @functools.cached_property
    def of_one_state(self) -> Ansatz:
        """The ansatz that all states share."""
        return dataclasses.replace(self, n_levels=1)


@functools.lru_cache(maxsize=64)
def _changed(ansatz: Ansatz, **changes: Any) -> Ansatz:
    """Return the same object each time, so that it compiles once."""
    return dataclasses.replace(ansatz, **changes)


class _LookUp(NamedTuple):
    """Stands in for a model. Its parameters are log psi on all states."""

    space: FermionSpace

    def apply(self, variables: Variables, x: Array, mutable: list[str]) -> tuple[Array, Variables]:
        return variables["params"][self.space.index(x)], {}


class Wavefunction(struct.PyTreeNode):
    """An ansatz with its parameters. Amplitudes and ratios are in the physical basis."""

    ansatz: Ansatz = struct.field(pytree_node=False)
    params: Params
    model_state: Variables

    @property
    def variables(self) -> Variables:
        """What flax calls the variables: the parameters and the model's other collections."""
        return {"params": self.params, **self.model_state}

    def state(self, index: Array | int) -> Wavefunction:
        """Return one of the states."""
        if self.ansatz.n_levels == 1:
            return self
        params = jax.tree.map(lambda stacked: stacked[index], self.params)
        return self.replace(ansatz=self.ansatz.of_one_state, params=params)

    def map_states(self, function: Callable[..., T], *stacked: PyTree) -> T:
        """Stack `function(psi, *rows)` over the states, compiling it once."""
        indices = jnp.arange(self.ansatz.n_levels)
        return jax.lax.map(lambda row: function(self.state(row[0]), *row[1:]), (indices, *stacked))

    def with_ansatz(self, **changes: Any) -> Wavefunction:
        """Return the same variables, with these fields of the `Ansatz` changed."""
        return self.replace(ansatz=dataclasses.replace(self.ansatz, **changes))

    def with_kernels(self, kernels: Kernels) -> Wavefunction:
        """Return the same amplitudes on another back end."""
        return self.with_ansatz(kernels=kernels)

    def confined(self, space: Space) -> Wavefunction:
        """Return psi for operators that may lead out of its space.

        A continuum has no sectors. Its psi holds beside the walkers too, as at a displaced nucleus.
        """
        if isinstance(space, Continuum):
            return self
        return self.replace(ansatz=_changed(self.ansatz, confinement=space))

    def in_precision(self, precision: Precision) -> Wavefunction:
        """Return the same parameters, for a model that runs in another precision."""
        if precision == self.ansatz.precision:
            return self
        return self.replace(ansatz=_changed(self.ansatz, precision=precision))

    def tabulated(self, x: Array) -> Wavefunction:
        """Return the same amplitudes for the system of the walkers x, in the cheapest form.

        What all its configurations share is computed once: the tensors that a foundation model
        emits, or for a `listed` space the amplitudes themselves.
        """
        if (emit := self.ansatz.paths.for_system) is not None:
            plain, variables = emit(self.variables, x[0])
            ansatz = dataclasses.replace(self.ansatz, model=plain, layers=())
            return Wavefunction(ansatz, variables.pop("params"), variables)
        if (space := self.ansatz.listed) is None:
            return self
        model = cast(nn.Module, _LookUp(space))
        ansatz = dataclasses.replace(self.ansatz, model=model, precision="double", listed=None)
        return Wavefunction(ansatz, self.log_amplitudes(jnp.asarray(space.all_states())), {})

    def summand(self, parts: Projection) -> Wavefunction:
        """Return the function whose images a projection sums. It fits more walkers in a chunk."""
        size, variables = self.ansatz.chunk_size * len(parts.weights), dict(parts.variables)
        ansatz = dataclasses.replace(self.ansatz, model=parts.model, chunk_size=size, layers=())
        return Wavefunction(ansatz, variables.pop("params"), variables)

    def log_model(self, x: Array) -> Array:
        """Return the model's own output, without the sign rule, in one call."""
        value, _ = self._apply(x)
        return value.astype(jnp.result_type(value, jnp.float64))

    def allowed(self, change: Params) -> Params:
        """Return a change of the parameters, within any bounds that the model sets on them."""
        trim = getattr(self.ansatz.model, "allowed_change", None)
        return change if trim is None else trim(self.params, change)

    def with_next_state(self, x: Array) -> Wavefunction:
        """Keep what one call changes in the model's state. Only a training step does this."""
        _, state = self.state(0)._apply(x[:1])
        kept = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), state, self.model_state)
        return self.replace(model_state=kept)

    @property
    def _working_variables(self) -> Variables:
        return self.variables | {"params": in_precision(self.params, self.ansatz.precision)}

    def _apply(self, x: Array) -> tuple[Array, Variables]:
        return self.ansatz.model.apply(self._working_variables, x, mutable=list(self.model_state))  # type: ignore[return-value]

    def sign(self, x: Array | np.ndarray) -> Array | float:
        """Return the sign rule's factor for each configuration."""
        if self.ansatz.sign_rule is None:
            return 1.0
        return self.levels.factors(self.ansatz.sign_rule, jnp.asarray(x))

    @property
    def levels(self) -> Levels:
        """The sites, for what is asked only of a psi that has some."""
        assert self.ansatz.levels is not None
        return self.ansatz.levels

    def log_amplitudes(self, x: Array) -> Array:
        """Return `log_model` for any number of configurations."""
        return map_chunks(self.log_model, x, self.ansatz.chunk_size)

    def quick_log_amplitudes(self, x: Array) -> Array:
        """Return `log_amplitudes` where no derivative is taken, by a kernel if there is one."""
        return map_chunks(self._quick_model(), x, self.ansatz.chunk_size)

    @property
    def electron_kernel(self) -> ElectronKernel | None:
        """The kernel of a model in real space, if it has one for these kernels."""
        build = self.ansatz.paths.numba_electrons if self.ansatz.kernels == "numba" else None
        return build and build(self._working_variables)

    def _quick_model(self) -> Callable[[Array], Array]:
        """Return the fastest form of `log_model`. Its tables are computed here, outside loops."""
        if isinstance(updates := self._fast_updates(PAIR), HasAmplitudes):
            return lambda x: updates.log_amplitudes(self.levels.unary(x))
        kernel = self.electron_kernel
        return self.log_model if kernel is None else kernel.log_amplitudes

    def with_updates(
        self, use: Callable[[Updates], T], n_flips: int | None, allows_kernels: bool = True
    ) -> T:
        """Call `use` with the fastest updates for moves that flip so many unary spins.

        With None, the moves are of any other kind, and the walkers are configurations as they are.
        """
        if n_flips is None:
            return use(self._in_jax(FullEvaluation(self._quick_model())))

        def in_full(model: Callable[[Array], Array]) -> T:
            return use(self._in_jax(FullEvaluation(lambda x: model(self.levels.from_unary(x)))))

        if (fast := self._fast_updates(n_flips, allows_kernels)) is None:
            return in_full(self._quick_model())
        if fast.usable is True:
            return use(fast)
        return jax.lax.cond(fast.usable, lambda: use(fast), lambda: in_full(self.log_model))

    def change_ratios(self, x: Array, changes: Changes, wanted: Array) -> Array:
        """Return psi(x') / psi(x) where `wanted` [n, changes], and 0 elsewhere.

        x' is the walker x [n, sites] after a change, which must keep it within its levels.
        """
        return self.with_change_ratios(changes, lambda ratios: ratios(jnp.asarray(x), wanted))

    def with_change_ratios(self, changes: Changes, use: Callable[[ChangeRatios], T]) -> T:
        """Call `use` with `change_ratios` for these changes. All its calls share their tables."""

        def ratios(updates: Updates, x: Array, wanted: Array) -> Array:
            spins, flips, wanted = self._as_flips(x, changes, wanted)
            found = updates.ratios(updates.start(spins), spins, flips, wanted)
            return found * self._sign_ratios(x, changes)

        return self.with_updates(
            lambda updates: use(functools.partial(ratios, updates)), most_flipped(changes.sites)
        )

    def has_joint_derivatives(self, changes: Changes) -> bool:
        """Return whether `change_ratios_and_derivatives` serves this model and these changes."""

        def serve(updates: Updates) -> bool:
            most = updates.most_flips if isinstance(updates, HasJointDerivatives) else 0
            return PAIR <= most_flipped(changes.sites) <= most

        is_possible = not self.ansatz.listed and self.ansatz.mode != "complex"
        return is_possible and bool(self.ask_updates(serve))

    def change_ratios_and_derivatives(
        self, x: Array, changes: Changes, wanted: Array
    ) -> tuple[Array, PyTree]:
        """Return `change_ratios`, and the `derivatives` of the fast updates."""
        updates = cast(HasJointDerivatives, self._fast_updates(PAIR))
        ratios, derivatives = updates.ratios_and_derivatives(*self._as_flips(x, changes, wanted))
        return ratios * self._sign_ratios(x, changes), derivatives

    def _as_flips(self, x: Array, changes: Changes, wanted: Array) -> tuple[Array, Array, Array]:
        """Return the unary spins, their flips, and which of those are wanted and allowed."""
        flips = changes.flips(x, self.levels)[..., : most_flipped(changes.sites)]
        return self.levels.unary(x), flips, wanted & self._stays_inside(x, changes)

    def flip_ratios(self, x: Array, sites: np.ndarray, wanted: Array) -> Array:
        """Return `change_ratios` for flips of spins one half at `sites` [m, k], padded with -1."""
        return self.change_ratios(x, Changes.of_flips(sites), wanted)

    def _stays_inside(self, x: Array, changes: Changes) -> Array | bool:
        if (space := self.ansatz.confinement) is None or not is_local(space):
            return True
        if not has_only_charges(space):
            others = changes.applied(x, self.levels)
            return space.contains(jax.lax.collapse(others, 0, 2)).reshape(others.shape[:2])
        stays: Array | bool = True
        for weights in weights_of(space).astype(np.int8):
            stays &= (changes.rises(x, self.levels) * weights[changes.sites]).sum(axis=2) == 0
        return stays

    def ratios(self, x: Array, others: Array, wanted: Array) -> Array:
        """Return psi(others) / psi(x) where `wanted`, for x [n, N] and others [n, m, N]."""
        if (space := self.ansatz.confinement) is not None:
            wanted &= space.contains(jax.lax.collapse(others, 0, 2)).reshape(wanted.shape)
        log_model = self._quick_model()
        log_psi = log_model(x)
        inverse_sign = jnp.broadcast_to(jnp.conj(self.sign(x)), len(x))

        def ratio(walkers: Array, slots: Array) -> Array:
            new = others[walkers, slots]
            sign = self.sign(new) * inverse_sign[walkers]
            return sign * jnp.exp(log_model(new) - log_psi[walkers])

        return map_wanted(ratio, wanted, self.ansatz.chunk_size)

    @property
    def kernels_for_flips(self) -> Kernels:
        """The kernels that serve this model, which may have none for the back end."""

        def name(updates: Updates) -> Kernels:
            return "jax" if type(updates) is JaxUpdates else self.ansatz.kernels

        return self.ask_updates(name) or "general"

    @property
    def has_derivative_kernel(self) -> bool:
        """Whether the fast updates have `derivatives` that serve this mode."""
        has_them = self.ask_updates(lambda updates: updates.derivatives is not None)
        return bool(has_them) and self.ansatz.mode != "complex"

    def ask_updates(self, question: Callable[[Updates], T]) -> T | None:
        """Put a question to the fast updates, if there are any, without computing their tables."""
        answers = []

        def ask(psi: Wavefunction) -> None:
            if (updates := psi.state(0)._fast_updates(PAIR)) is not None:
                answers.append(question(updates))

        jax.eval_shape(ask, self)
        return answers[0] if answers else None

    def _fast_updates(self, n_flips: int, allows_kernels: bool = True) -> Updates | None:
        paths, is_wanted = self.ansatz.paths, self.ansatz.kernels != "general"
        fits = (paths.knows_its_sites or self.ansatz.levels == SPINS) and n_flips <= MAX_FAST_FLIPS
        if not (paths.updates and fits and is_wanted):
            return None
        fast = paths.updates(self._working_variables, PSI_ITSELF)
        if fast is None or (fast.has_only_hops and n_flips != PAIR):
            return None
        if allows_kernels and (compiled := self.ansatz.backend.compiled_updates(fast)) is not None:
            return compiled
        return self._in_jax(fast) if isinstance(fast, HasJaxForm) else None

    def _in_jax(self, form: HasJaxForm) -> Updates:
        return JaxUpdates(form, self.ansatz.chunk_size)

    @property
    def has_gram_factors(self) -> bool:
        """Whether `gram_factors` serves this model in this mode."""
        allowed = self.ansatz.kernels != "general" and self.ansatz.mode != "complex"
        return allowed and self.ansatz.paths.gram_factors is not None

    def gram_factors(self, x: Array) -> list[GramFactor]:
        """Return the log-derivatives at x, up to a constant, as a sum of structured terms."""
        assert self.ansatz.paths.gram_factors is not None
        return self.ansatz.paths.gram_factors(self.variables, x)

    def _sign_ratios(self, x: Array, changes: Changes) -> Array | np.ndarray | float:
        if self.ansatz.sign_rule is None:
            return 1.0
        factors = np.where(changes.sites < 0, 1, self.ansatz.sign_rule[changes.sites])
        if not np.iscomplexobj(factors):
            return factors.prod(axis=1)
        return jnp.where(changes.rises(x, self.levels) < 0, factors, factors.conj()).prod(axis=2)
