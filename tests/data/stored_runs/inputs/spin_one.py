import netket as nk
import numpy as np


def hamiltonian():
    z, up = np.diag([1.0, 0, -1]), np.diag([2**0.5] * 2, 1)
    bond = np.kron(z, z) + (np.kron(up, up.T) + np.kron(up.T, up)) / 2
    return nk.operator.LocalOperator(nk.hilbert.Spin(1, 3), [bond] * 2, [[0, 1], [1, 2]])
