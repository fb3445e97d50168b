"""Ranks, their resources and their collectives. No other package imports MPI."""
