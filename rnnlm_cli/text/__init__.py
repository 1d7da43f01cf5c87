"""Files to sequences to token ids. Nothing here imports torch."""
