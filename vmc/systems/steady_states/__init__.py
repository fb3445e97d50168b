"""Open spin systems: the steady state of a Lindblad equation."""
