"""The automatic plan: every setting that the user left open, each with its reason."""
