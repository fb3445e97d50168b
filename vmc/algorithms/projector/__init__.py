"""Projector Monte Carlo: walkers that apply exp(-t H) to a trained state, which guides them."""
