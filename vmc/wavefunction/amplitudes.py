"""From a model of SU(2) walkers to its amplitudes on basis states."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.errors import InputError
from vmc.parallel.communicator import PyTree
from vmc.spaces.base import probe_states
from vmc.spaces.quaternions import QuaternionSpace, first_rows, of_basis_states
from vmc.spaces.sites import SPINS
from vmc.spaces.spins import SpinSpace
from vmc.wavefunction.fast_paths import Variables
from vmc.wavefunction.psi import Wavefunction

_MOST_SITES_TO_PROBE = 16


class _AtBasisStates(NamedTuple):
    model: nn.Module
    n_sites: int

    def apply(self, variables: Variables, x: Array, mutable: list[str]) -> PyTree:
        padded = jnp.pad(x, ((0, 0), (0, self.n_sites - x.shape[1])))
        return self.model.apply(variables, of_basis_states(padded), mutable=mutable)


def on_basis_states(psi: Wavefunction, space: QuaternionSpace) -> Wavefunction:
    """Return the spin state of a model that is linear in each first row."""
    model = cast(nn.Module, _AtBasisStates(psi.ansatz.model, space.n_sites))
    return psi.with_ansatz(model=model, levels=SPINS)


def spin_state(
    psi: Wavefunction, space: QuaternionSpace, x: Array
) -> tuple[SpinSpace, Wavefunction]:
    """Return the spins and the state of the walkers' system, which may be one of a family."""
    psi, n_sites = psi.tabulated(x), space.n_sites
    if psi.ansatz.paths.spin_energies is not None:
        n_sites = int(psi.model_state["route"]["sites"].max()) + 1
    elif not symmetries_of(psi, space).reads_first_rows:
        raise InputError("Basis amplitudes need a model that is linear in each first row of U.")
    return SpinSpace(n_sites), on_basis_states(psi, space)


class QuaternionSymmetries(NamedTuple):
    """What a model does with each quaternion."""

    is_odd: bool
    reads_first_rows: bool
    """Whether the model is linear in each first row, so that it is one spin state."""


def symmetries_of(psi: Wavefunction, space: QuaternionSpace) -> QuaternionSymmetries:
    """Probe a model at one walker, by setting a quaternion to minus itself, to up and to down."""
    walker, n_sites = probe_states(space, 1)[0], space.n_sites
    q, sites = space.quaternions(walker), np.arange(n_sites)[:: -(-n_sites // _MOST_SITES_TO_PROBE)]
    changes = [q.at[i].set(new) for i in sites for new in (-q[i], np.eye(4)[0], np.eye(4)[2])]
    x = jnp.stack([walker, *(space.with_quaternions(walker, each) for each in changes)])
    logs = np.asarray(jax.jit(Wavefunction.log_amplitudes)(psi, x), complex)
    ratios, tolerance = np.exp(logs[1:] - logs[0]).reshape(-1, 3), 1e-3
    rebuilt = (ratios[:, 1:] * np.asarray(first_rows(q[sites]))).sum(axis=1)
    return QuaternionSymmetries(
        *(bool(np.allclose(a, 1, atol=tolerance)) for a in (-ratios[:, 0], rebuilt))
    )
