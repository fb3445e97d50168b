"""Atoms and molecules in real space."""
