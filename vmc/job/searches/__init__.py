"""What a new run finds out by training, before its first step: its sector, and its start."""
