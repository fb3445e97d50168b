"""Speed beside NetKet, and accuracy against exact values."""
