"""Fermions on a lattice, and electrons in the orbitals of an FCIDUMP file."""
