"""Hamiltonians from terms, and what the engine derives from them."""
