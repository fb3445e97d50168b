"""The kind `pair_product`, with its starts and its sublattices."""
