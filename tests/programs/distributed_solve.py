"""Builds and solves matrices by blocks, beside NumPy. Valid on any rank count: SIZE..."""

import sys

import vmc

comm = vmc.start()

import jax
import numpy as np

from vmc.kernels.backends import GramFactor, JaxBackend, NumbaBackend
from vmc.preconditioners.layout import Layout
from vmc.preconditioners.solvers import SOLVERS, Equations, Matrix


def narrow(backend):
    """Small matrices then have many panels, and several stages."""
    return type("Narrow", (backend,), {"panel_width": lambda *_: 11})()


def check(size, dtype, backend, group_size, solver="cholesky"):
    rng = np.random.default_rng(size)

    def normal(*shape):
        real, imaginary = rng.normal(size=(2, *shape))
        return real + 1j * imaginary if dtype is complex else real

    # So few columns that the matrix is singular without a shift.
    columns, a, g = (
        normal(comm.size, size, 30 // comm.size),
        rng.normal(size=(size, 3)),
        normal(size, 4),
    )
    whole = sum(m @ m.conj().T for m in columns) + 0.5 * (a @ a.T) * (g @ g.conj().T)
    b = whole @ normal(size)

    @jax.jit
    def solve(comm, mine, shift):
        layout = Layout(size, comm, backend, group_size)

        def rows():
            summed = layout.over_all_groups(layout.add_own_outer(layout.zeros(dtype), mine))
            return layout.add(summed, GramFactor(jax.numpy.asarray(a), jax.numpy.asarray(g), 0.5))

        assert rows().size <= 1.5 * size**2 / group_size or size < 20 * group_size
        equations = Equations(jax.numpy.asarray(b), shift, None, Matrix(layout, rows), 1e-13, 500)
        return SOLVERS[solver](equations)

    for shift in (0.03, 0.0):
        x, metrics, _ = solve(comm, columns[comm.rank], shift)
        expected = np.linalg.pinv(whole + shift * np.eye(size), 1e-10, hermitian=True) @ b
        assert np.abs(x - expected).max() < 1e-9 * np.abs(expected).max(), np.abs(
            x - expected
        ).max()
        if solver == "cholesky":
            assert metrics["solver_fallback"] == (
                shift == 0 and np.linalg.matrix_rank(whole) < size
            )


sizes = [*map(int, sys.argv[1:])]
for size in sizes:
    check(size, complex, narrow(NumbaBackend), comm.size)
    check(size, complex, narrow(JaxBackend), comm.size)
check(sizes[0], float, NumbaBackend(), comm.size)
check(sizes[0], float, narrow(NumbaBackend), 2 if comm.size == 4 else 1)
check(sizes[0], complex, narrow(NumbaBackend), comm.size, "cg")
check(sizes[0], float, narrow(JaxBackend), comm.size, "pinv")
print("checked")
