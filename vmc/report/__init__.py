"""One self-contained page about one or several runs. It needs no JAX."""
