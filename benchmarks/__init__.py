"""Measurements for the docs. `python -m benchmarks --help` lists them."""
