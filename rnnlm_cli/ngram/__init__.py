"""Kneser-Ney n-gram models and ARPA files, in numpy. Nothing here imports torch."""
