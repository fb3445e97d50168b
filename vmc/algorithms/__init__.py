"""What changes a wave function step by step, and what watches over that."""
