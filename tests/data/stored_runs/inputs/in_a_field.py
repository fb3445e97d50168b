import netket as nk


def hamiltonian(h):
    hilbert = nk.hilbert.Spin(0.5, 4)
    ring = nk.operator.Heisenberg(hilbert, nk.graph.Chain(4), sign_rule=False)
    return ring - h * sum(nk.operator.spin.sigmaz(hilbert, i) for i in range(4))
