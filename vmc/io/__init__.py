"""Users' files, and what a run writes and prints."""
