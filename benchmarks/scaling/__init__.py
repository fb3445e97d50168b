"""How a step changes with the number of ranks."""
