"""The kinds of `[model]`."""
