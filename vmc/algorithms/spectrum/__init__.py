"""Spectral functions, from a subspace of operators that act on the trained state."""
