"""The object that users hold: a model, its parameters and a sampler, spread over the ranks."""

import dataclasses
import functools
import numbers
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import nnx
from jax import Array
from numpy.typing import ArrayLike

from vmc.config.sealed import Sealed
from vmc.errors import InputError
from vmc.kernels.backends import Kernels, choose_kernels
from vmc.measure.final import Subject
from vmc.models.jastrow import Jastrow
from vmc.models.nnx_bridge import as_linen
from vmc.models.projection import unprojected
from vmc.models.rbm import RBM
from vmc.models.verification.trust import with_trusted_kernels
from vmc.objectives import examples
from vmc.objectives.datasets import Dataset
from vmc.objectives.energy import covariance_force
from vmc.operators.conversion import UsersOperator, local_values
from vmc.operators.lindblad import on_rows
from vmc.parallel.communicator import Communicator, communicator
from vmc.parallel.shard import with_padding
from vmc.preconditioners.cost import Sampled, sizes_of
from vmc.preconditioners.public_tensor import QGT
from vmc.preconditioners.qgt import Form
from vmc.preconditioners.solvers import SolverName
from vmc.samplers.base import Sampler, SamplerState
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.samplers.composed import Composed
from vmc.samplers.metropolis import Metropolis
from vmc.spaces.base import Space, probe_states
from vmc.spaces.foreign import as_space, netket_hilbert
from vmc.spaces.levels import LevelSpace
from vmc.spaces.quaternions import QuaternionSpace
from vmc.spaces.spins import DiagonalSpace, SpinSpace
from vmc.stats import Stats
from vmc.wavefunction.amplitudes import spin_state
from vmc.wavefunction.autodiff.capture import verified_layers
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.footprint import Footprint
from vmc.wavefunction.initialization import checked, drawn, outlined
from vmc.wavefunction.inspection import N_PROBES, outline
from vmc.wavefunction.psi import Mode, Params, Wavefunction


def _with_samples(sampler: Sampler, n_samples: int) -> Sampler:
    if isinstance(sampler, Composed):
        return dataclasses.replace(sampler, inner=_with_samples(sampler.inner, n_samples))
    if not isinstance(sampler, Metropolis):
        raise InputError("n_samples is for Markov chains, and this state sums over all its states.")
    return dataclasses.replace(sampler, n_samples=n_samples)


class VariationalState(Sealed):
    """A wave function with its samples. Every rank must call each method, and gets the same answer.

    Args:
        sampler: A `Metropolis` or an `ExactSum`.
        model: A linen or nnx module from configurations [n, sites] to log psi [n].
        seed: Fixes the initial parameters and all samples, on any number of ranks.
        chunk_size: The most configurations in one call of the model. No result depends on it.
        kernels: "cuda", "numba", "jax", or "general" to ignore the model's fast updates.
        mode: "real", "complex" or "holomorphic". Detected if left out, and checked if given.
        sign_rule: A factor of modulus 1 for each site; psi gets it for each level below the top.
    """

    hamiltonian: UsersOperator = None
    """The run's Hamiltonian, if the state is from `vmc.load`."""

    _assignable = "parameters", "n_samples", "hamiltonian"

    def __init__(
        self,
        sampler: Sampler,
        model: nn.Module | nnx.Module,
        *,
        seed: int = 0,
        chunk_size: int | None = None,
        kernels: Kernels | None = None,
        mode: Mode | None = None,
        sign_rule: ArrayLike | None = None,
    ) -> None:
        comm = communicator()
        if chunk_size is not None and chunk_size < 1:
            raise InputError(f"chunk_size is {chunk_size}, but it must be at least 1.")
        model = as_linen(model)
        shapes = outline(model, sampler.space)
        # Ranks whose scripts chose different seeds must still hold one wave function.
        seed = comm.world.from_root(lambda: int(seed))
        psi = outlined(
            model,
            sampler.space,
            shapes,
            choose_kernels(kernels),
            mode=mode,
            wants_layers=not isinstance(unprojected(model), RBM | Jastrow),
            chunk_size=chunk_size,
            sign_rule=None if sign_rule is None else np.asarray(sign_rule),
        )
        psi = drawn(psi, sampler.space, random_key(seed, Stream.PARAMETERS))
        psi = checked(psi, sampler.space, mode)
        psi, notes = with_trusted_kernels(psi, comm.world)
        if notes and comm.world.is_root:
            print(*notes, sep="\n", file=sys.stderr)
        self._hold(comm.broadcast(psi), Chains(sampler, seed, comm), None, shapes.footprint)

    @classmethod
    def _of_run(cls, run: Subject, n_batches: int, member: int) -> "VariationalState":
        """Return a state that goes on from a run's chains, after so many batches."""
        n_systems = getattr(run.chains.sampler.space, "n_systems", 1)
        if not 0 <= member < (n_members := run.psi.ansatz.n_levels * n_systems):
            raise InputError(f"member must be from 0 to {n_members - 1}.")
        state, psi = cls.__new__(cls), run.psi.state(member // n_systems)
        chains, walkers = run.chains.of_member(run.walkers, member)
        footprint = outline(psi.ansatz.model, chains.sampler.space).footprint
        state._hold(psi, chains.measuring, walkers, footprint)
        state._n_batches, state._n_burn_ins = n_batches, 1
        # A run's sampler is seldom the user's choice, so nobody expects its weights.
        state._resamples = True
        if chains.measuring is not chains or not run.is_settled:
            state.thermalize()
        return state

    def _hold(
        self, psi: Wavefunction, chains: Chains, walkers: SamplerState | None, footprint: Footprint
    ) -> None:
        self._psi, self._footprint = psi, footprint
        self._chains, self._comm, self._walkers = chains, chains.comm, walkers
        self._batch: Batch | None = None
        self._n_batches = self._n_burn_ins = 0
        self._values_of_a_gradient: Array | None = None
        self._resamples = False
        self._force = jax.jit(functools.partial(covariance_force, comm=self._comm))
        self._seal()

    @property
    def n_samples(self) -> int:
        """The size of a batch over all ranks. Setting it rounds up to fill the chains it keeps."""
        return self._chains.sampler.n_samples

    @n_samples.setter
    def n_samples(self, count: int) -> None:
        with self._comm.world.agreeing():
            if not (isinstance(count, numbers.Real) and count >= 1 and float(count).is_integer()):
                raise InputError(f"n_samples is {count!r}, but must be a whole number from 1.")
        n_samples = self._comm.world.from_root(lambda: int(count))
        sampler = _with_samples(self._chains.sampler, n_samples)
        self._chains = Chains(sampler, self._chains.seed, self._comm)
        self._batch = self._values_of_a_gradient = None

    @property
    def parameters(self) -> Params:
        """The model's parameters. Setting them gives all ranks rank 0's, and keeps the chains."""
        return jax.tree.map(lambda leaf: leaf, self._psi.params)

    @parameters.setter
    def parameters(self, params: Params) -> None:
        def converted(path: jax.tree_util.KeyPath, old: Array, new: Array) -> Array:
            if np.shape(new) != old.shape or (jnp.iscomplexobj(new) and not jnp.iscomplexobj(old)):
                name = jax.tree_util.keystr(path)
                raise InputError(f"The parameter {name} must be {old.dtype} of shape {old.shape}.")
            return jnp.asarray(new, old.dtype)

        params = jax.tree.map_with_path(converted, self._psi.params, params)
        params = jax.jit(Communicator.broadcast)(self._comm, params)
        self._psi, self._batch = self._psi.replace(params=params), None

    @property
    def n_parameters(self) -> int:
        """The number of parameters, counting a complex one once."""
        return sum(leaf.size for leaf in jax.tree.leaves(self._psi.params))

    def thermalize(self) -> None:
        """Burn the chains in. The first `sample` does so; call it after a large change of psi."""
        walkers = self._walkers or self._chains.scatter()
        self._walkers = self._chains.burn_in(self._psi, walkers, self._n_burn_ins)
        self._n_burn_ins += 1
        self._batch = None

    def sample(self) -> np.ndarray:
        """Draw a new batch for the other methods to use, and return it: [chains, length, sites]."""
        return self._as_shown(self._next_walkers())

    def weights(self) -> np.ndarray:
        """Return the weights that make the batch follow |psi|^2, [chains, length]."""
        weights = self._batch_weights()
        return np.full_like(weights, 1 / weights.size) if self._resamples else weights

    def acceptance(self) -> float:
        """Return the share of proposals that were accepted while the batch was drawn."""
        self._current_batch()
        assert self._walkers is not None
        return self._chains.acceptance(self._walkers)

    def local_values(self, operator: UsersOperator) -> np.ndarray:
        """Return (A psi)(x) / psi(x) for the batch, [chains, length]."""
        return self._as_shown(self._of_all_chains(self._evaluate(operator)))

    def expect(self, operator: UsersOperator) -> Stats:
        """Return the mean of `Terms` or a discrete NetKet operator over the batch."""
        return self._statistics(self._evaluate(operator))

    def expect_and_grad(self, operator: UsersOperator) -> tuple[Stats, Params]:
        """Return the mean of a Hermitian operator and its gradient, 2 Re <O* (A_loc - A)>."""
        if not getattr(operator, "is_hermitian", True):
            raise InputError("expect_and_grad needs a Hermitian operator.")
        self._require_pure("expect_and_grad")
        values = self._values_of_a_gradient = self._evaluate(operator)
        force = self._force(self._psi, self._current_batch(), values)
        return self._statistics(values), force.gradient

    def quantum_geometric_tensor(
        self,
        diag_shift: float = 0.0,
        *,
        diag_scale: float | None = None,
        qgt: Form | None = None,
        solver: SolverName | None = None,
    ) -> QGT:
        """Return the `QGT` of this state."""
        return QGT(self, diag_shift, diag_scale=diag_scale, qgt=qgt, solver=solver)

    def predict(self, configurations: ArrayLike) -> np.ndarray:
        """Return the complex log psi of configurations [n, sites], sign rule included."""
        space = self._chains.sampler.space
        # A density matrix takes any row and column, though its walkers keep to the diagonal.
        space = SpinSpace(space.size) if isinstance(space, DiagonalSpace) else space
        x = examples.checked_configurations(configurations, space, "The array")
        return examples.predict(self._psi, x, self._comm)

    def score(self, data: str | os.PathLike[str] | Mapping[str, ArrayLike]) -> dict[str, float]:
        """Return the `loss` and `fidelity` on a file of data, or on a dict of its datasets."""
        self._require_pure("score")
        source = data if isinstance(data, Mapping) else Path(data)
        rows = Dataset(source, self._chains.sampler.space, self._comm.world)
        return examples.scores(self._psi, rows, np.arange(rows.refresh()), 4096, self._comm)

    def to_array(self, normalize: bool = True, *, root: int | None = None) -> np.ndarray | None:
        """Return psi on all basis states, in NetKet's order. With `root`, other ranks get None.

        A steady state gives its density matrix.
        """
        comm, space, psi = self._comm, self._chains.sampler.space, self._psi
        if isinstance(space, QuaternionSpace):
            space, psi = spin_state(psi, space, self._current_batch().rows)
        is_mixed = isinstance(space, DiagonalSpace)
        states = (SpinSpace(space.size) if is_mixed else space).all_states()
        if isinstance(space, LevelSpace):
            # Within a sector, NetKet's order follows no one rule.
            states = np.asarray(netket_hilbert(space).all_states(), states.dtype)
        if root is not None and not 0 <= root < comm.size:
            raise InputError(f"root is {root}, but the ranks are 0 to {comm.size - 1}.")
        mine = states[comm.shard(len(states)).indices]
        log_psi = comm.concatenate(jax.jit(Wavefunction.log_amplitudes)(psi, mine))
        log_psi = np.asarray(log_psi[: len(states)])
        if root not in (None, comm.rank):
            return None
        signs = np.asarray(self._psi.sign(states))
        array = np.exp(log_psi - normalize * log_psi.real.max()) * signs
        array = array.reshape(int(space.n_states), -1) if is_mixed else array
        return array / (np.trace if is_mixed else np.linalg.norm)(array) if normalize else array

    def _sampled(self, wants_layers: bool = False) -> Sampled:
        """Return what a preconditioner takes."""
        self._require_pure("A preconditioner or a QGT")
        psi, batch, sampler = self._psi, self._current_batch(), self._chains.sampler
        if wants_layers and not psi.ansatz.layers:
            layers = verified_layers(psi, probe_states(sampler.space, N_PROBES))
            if layers:
                self._psi = psi = psi.with_ansatz(layers=layers)
        n_held = with_padding(sampler.n_samples, sampler.n_chains, self._comm.size)
        sizes = sizes_of(psi, batch.rows, n_held, self._footprint.flops)
        return Sampled(psi, batch, sizes, sampler.n_chains, self._values_of_a_gradient)

    def _require_pure(self, method: str) -> None:
        if isinstance(self._chains.sampler.space, DiagonalSpace):
            raise InputError(f"{method} is for wave functions, and this is a density matrix.")

    def _next_walkers(self) -> np.ndarray:
        """Draw a new batch, and return the walkers of all ranks, whatever their weights."""
        self._batch = None
        walkers = self._comm.concatenate(self._current_batch().walkers[0])
        return np.asarray(walkers[: self._chains.sampler.n_chains])

    def _of_all_chains(self, values: Array) -> np.ndarray:
        """[1, this rank's chains, length] -> [chains, length], without padding."""
        return self._chains.gather(values)[0, : self._chains.sampler.n_chains]

    def _batch_weights(self) -> np.ndarray:
        return self._of_all_chains(self._current_batch().weights)

    def _as_shown(self, rows: np.ndarray) -> np.ndarray:
        """Return [chains, length, ...] of the batch; for a run's state, drawn by their weights."""
        if not self._resamples or np.ptp(weights := self._batch_weights().ravel()) == 0:
            return rows
        # Evenly spaced draws add the least noise, and keep the samples of a chain together.
        offset = np.random.default_rng([self._chains.seed, self._n_batches]).random()
        ends = np.cumsum(weights)
        drawn = np.searchsorted(ends, ends[-1] * (np.arange(len(ends)) + offset) / len(ends))
        return rows.reshape(len(ends), -1)[drawn].reshape(rows.shape)

    def _current_batch(self) -> Batch:
        if self._walkers is None:
            self.thermalize()
        assert self._walkers is not None
        if self._batch is None:
            self._n_batches += 1
            self._walkers, self._batch = self._chains.sample(
                self._psi, self._walkers, Stream.BY_HAND, self._n_batches
            )
        return self._batch

    def _evaluate(self, operator: UsersOperator) -> Array:
        (operator, space), batch = self._checked(operator), self._current_batch()
        psi, x = self._psi.confined(space), batch.rows
        if self._comm.size == 1:
            return local_values(psi, operator, x).reshape(batch.weights.shape)
        # All ranks also evaluate one and the same walker, which shows if their operators differ.
        shared = jax.jit(Communicator.broadcast)(self._comm, x[:1])
        values = local_values(psi, operator, jnp.concatenate([x, shared]))
        self._require_one_operator(np.asarray(values))
        return values[:-1].reshape(batch.weights.shape)

    def _require_one_operator(self, values: np.ndarray) -> None:
        last = values[-1].real + values[-1].imag
        high, low, scale = self._comm.world.largest(last, -last, np.median(np.abs(values)))
        tolerance = 1e-6 if self._psi.ansatz.precision == "double" else 1e-3
        if high + low > tolerance * (scale + abs(high)):
            raise InputError("The ranks hold different operators. Seed any random couplings.")

    def _checked(self, operator: UsersOperator) -> tuple[UsersOperator, Space]:
        """Return an operator as it acts on the walkers, and the space outside of which psi is 0."""
        space = self._chains.sampler.space
        if isinstance(space, DiagonalSpace):
            operator, space = on_rows(operator, space.spins.size), SpinSpace(space.size)
        elif isinstance(space, QuaternionSpace) and hasattr(operator, "is_hermitian"):
            raise InputError(
                "These walkers are quaternions. For an operator on spins, use to_array, or name it "
                "in measure.operators and add --evaluate."
            )
        elif hasattr(operator, "hilbert") and as_space(operator.hilbert).size != space.size:
            raise InputError(f"The operator acts on {operator.hilbert}, the state on {space}.")
        return operator, space

    def _statistics(self, values: Array) -> Stats:
        return self._chains.statistics(values, self._current_batch().weights)[0]
