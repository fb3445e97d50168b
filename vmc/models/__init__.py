"""Flax modules from configurations to log-amplitudes."""
