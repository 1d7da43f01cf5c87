"""The ways in which a run starts: anew, from where it was interrupted, or from a parent."""
