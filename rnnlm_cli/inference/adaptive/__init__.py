"""Scoring that learns from the text already scored."""
