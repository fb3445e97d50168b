"""Checks a model's CUDA kernels on the card that is to run them."""
