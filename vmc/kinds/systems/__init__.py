"""The kinds of `[system]`."""
