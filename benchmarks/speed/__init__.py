"""Time and memory, beside NetKet where it can do the same: `make bench`."""
