"""For each family of systems: the defaults that suit it, and the parts that it hands to the loop.

Each default follows from properties of the system, and reads no clock.
"""
