"""Driving the loop: budgets, callbacks and stops."""
