"""What is learnt about a state after training."""
