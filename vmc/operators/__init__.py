"""Operators, known by their local values (A psi)(x) / psi(x)."""
