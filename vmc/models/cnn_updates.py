"""Fast updates of a CNN: a flip changes each layer only within one more cell of itself."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.flips import image_rows, row_sites, spin_steps
from vmc.kernels.padding import pad_to, round_up
from vmc.kernels.updates import Updates
from vmc.models.convolutions import ResidualUpdates
from vmc.spaces.groups import Group


class CNNUpdates(ResidualUpdates):
    """A CPU computes only those cells. In JAX, and on a GPU, whole layers are faster."""

    def numba_form(self) -> Updates | None:
        """Return the kernels of a CPU, which have no half precision."""
        from vmc.kernels.cpu import LANES, cnn, ffi
        from vmc.kernels.cpu.updates import NumbaUpdates

        grid, layers, images = self.grid, self.layers, self.images
        if (dtype := layers[0][0].dtype) == jnp.float16:
            return None
        # Every second layer adds its share to the stream.
        layers[2::2] = [(self.scales[-1] * k, self.scales[-1] * bias) for k, bias in layers[2::2]]
        head, n_sites = self.params["Dense_0"]["kernel"].T, grid.n_cells * self.size.n_inputs
        own_biases = self.params.get("positions", jnp.zeros((grid.n_cells, head.shape[1]), dtype))
        group, weights = images.group or Group.trivial(n_sites), jnp.asarray(images.weights)
        width = round_up(max(head.shape[1], n_sites // grid.n_cells), LANES)
        slopes = jnp.broadcast_to(images.slopes, n_sites)
        units = np.array([1, 1j][: len(head)])
        units, head = units.astype(jnp.result_type(units, weights, slopes)), pad_to(head, width)
        tables = (
            jnp.stack([pad_to(kernel, width, width) for kernel, _ in layers]),
            jnp.stack([pad_to(bias, width) for _, bias in layers]),
            pad_to(own_biases, width),
            head,
            jnp.asarray(grid.neighbours, jnp.uint32),
            jnp.asarray(image_rows(group)),
            (spin_steps(n_sites) * slopes[row_sites(n_sites)]).astype(units.dtype),
            jnp.asarray(units),
        )

        def start(x: Array) -> tuple[Array, ...]:
            images, cells = group.images(x), jnp.arange(grid.n_cells, dtype=jnp.uint32)
            n_planes = 2 + len(layers) + len(layers) // 2
            shape = jax.ShapeDtypeStruct(
                (len(x) + 1, len(group), n_planes, len(cells) + 1, width), dtype
            )
            by_cell = images.reshape(len(x), len(group), len(cells), -1).astype(dtype)
            (planes,) = ffi.call(cnn.cnn_planes, (tables, by_cell, cells), results=(shape,))
            logs = planes[:-1, :, len(layers)].sum(axis=2, dtype=float) @ (units @ head)
            logs += images @ slopes + jnp.log(weights)
            return (
                jnp.pad(logs, ((0, 1), (0, 0))),
                planes,
                jnp.zeros((len(group), len(cells) + 1), jnp.uint32),
                jnp.zeros((len(group), len(layers) + 2), jnp.int64),
                jnp.zeros(len(cells) + 1, jnp.int64),
            )

        return NumbaUpdates(tables, start, cnn.KERNELS)
