"""Ways to draw weighted configurations from |psi|^2."""
