"""Derivatives with respect to the parameters."""
