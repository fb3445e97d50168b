"""What is minimised: from samples to local values and a gradient."""
