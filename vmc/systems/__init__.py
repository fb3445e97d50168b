"""Physical systems: each gives a space, a Hamiltonian, and the facts that defaults follow from."""
