"""A model as psi: its amplitudes, their ratios, and its derivatives."""
