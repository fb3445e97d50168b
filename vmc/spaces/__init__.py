"""The sets of configurations that walkers live in."""
