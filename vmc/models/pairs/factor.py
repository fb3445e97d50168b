"""What multiplies each image of a pair product: a Jastrow factor and an RBM, of the unary spins.

On electrons the first includes Gutzwiller's factor, as the coupling of a site's two modes.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.flips import row_sites, spin_steps
from vmc.kernels.padding import pad_to_multiple, round_up
from vmc.models.common import exp, real_times_complex, sum_log_cosh, tanh

_BLOCK = 8
"""Kernels take the entries in SIMD vectors of this length."""


class CorrelationFactor(NamedTuple):
    """log factor = s J s / 2 + sum_j log cosh theta_j, with theta = s W + b.

    Its `fields` are what a walker keeps: first, for each row of flips (see `vmc.kernels.flips`),
    the part of that flip's ratio which is an exponential; then p = (1 + tanh theta) / 2 for each
    unit. A flip multiplies the first by tabled `steps`, and a unit by 1 + p (its step - 1).
    """

    couplings: Array
    kernel: Array
    bias: Array

    def log(self, spins: Array) -> Array:
        """[..., spins] -> [...]"""
        jastrow = (spins * real_times_complex(spins, self.couplings)).sum(axis=-1) / 2
        return jastrow + sum_log_cosh(self._angles(spins)) if len(self.bias) else jastrow

    def fields(self, spins: Array) -> Array:
        """[..., spins] -> [..., rows and units]"""
        rising = exp(self._log_rising(spins))
        rows = jnp.stack([rising, 1 / rising], axis=-1).reshape(*spins.shape[:-1], -1)
        rows = jnp.concatenate([rows, jnp.ones_like(rows[..., :1])], axis=-1)
        return jnp.concatenate([pad_to_multiple(rows, _BLOCK, 1), self._units(spins)], axis=-1)

    def present_fields(self, spins: Array) -> tuple[Array, Array]:
        """Return those that a first move can need: one for each spin, and one for each unit."""
        return exp(-spins * self._log_rising(spins)), self._units(spins)

    def steps(self) -> Array:
        """[rows, rows and units]"""
        steps, sites = spin_steps(len(self.couplings)), row_sites(len(self.couplings))
        rows = np.outer(steps, steps) * self.couplings[np.ix_(sites, sites)]
        units = 2 * steps[:, None] * self.kernel[sites]
        parts = pad_to_multiple(rows, _BLOCK), pad_to_multiple(units, _BLOCK)
        return jnp.exp(jnp.concatenate(parts, axis=1))

    def _log_rising(self, spins: Array) -> Array:
        return 2 * (real_times_complex(spins, self.couplings) - self.kernel.sum(axis=1))

    def _units(self, spins: Array) -> Array:
        return pad_to_multiple((1 + tanh(self._angles(spins))) / 2, _BLOCK)

    def _angles(self, spins: Array) -> Array:
        return real_times_complex(spins, self.kernel) + self.bias


def after_flip(fields: Array, steps: Array, rows: Array) -> tuple[Array, Array]:
    """Return the factor's ratio and its new fields, for one row of flips each: [...]."""
    moved, first_unit = fields * steps[rows], round_up(len(steps), _BLOCK)
    units = 1 + (moved - fields)[..., first_unit:]
    ratio = jnp.take_along_axis(fields, rows[..., None], axis=-1)[..., 0] * units.prod(axis=-1)
    return ratio, jnp.concatenate([moved[..., :first_unit], moved[..., first_unit:] / units], -1)
