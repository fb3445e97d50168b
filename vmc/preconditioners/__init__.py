"""Maps from a gradient to the direction of a step."""
