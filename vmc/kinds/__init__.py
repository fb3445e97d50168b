"""The tables that a config can name, and how each is built. Their defaults are in `vmc.policy`."""
