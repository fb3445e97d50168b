"""Derivatives of log psi, by its parameters and by its coordinates."""
