"""The run folder: what is in it, atomic writes and the format version."""
