"""Numeric series and images, on the same stack, loop and run folder as text."""
