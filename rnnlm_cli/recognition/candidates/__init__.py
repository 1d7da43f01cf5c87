"""Choosing one candidate at each position, as an input method or a spelling corrector does."""
