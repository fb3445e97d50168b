"""The kinds `pair_product` and `pair_backflow`, with their starts and their sublattices."""
