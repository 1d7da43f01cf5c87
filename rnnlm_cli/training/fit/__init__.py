"""The training loop and its parts. Nothing here knows the run folder."""
