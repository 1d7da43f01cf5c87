"""From trained weights to a small file: how much each matters, and how it is rounded."""
