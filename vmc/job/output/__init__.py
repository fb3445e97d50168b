"""What a job prints, and what it writes into its folder."""
