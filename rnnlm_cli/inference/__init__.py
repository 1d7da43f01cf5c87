"""Evaluating, scoring and sampling, written once for every kind of model."""
