"""Errors whose message is meant for the user: the cause, then the remedy."""


class RnnlmError(Exception):
    """Something went wrong that a line or two can explain. The command exits with 1."""


class InputError(RnnlmError, ValueError):
    """A file, flag or setting is at fault. The command exits with 2."""
