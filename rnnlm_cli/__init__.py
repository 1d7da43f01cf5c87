"""Recurrent language models: train, evaluate, sample and score."""
