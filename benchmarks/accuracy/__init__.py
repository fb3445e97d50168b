"""Results against exact values: `make accuracy`."""
