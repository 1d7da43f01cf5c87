"""Training with several processes, which take each step together."""
