"""Checks on a card, and what predicts a step without one."""
