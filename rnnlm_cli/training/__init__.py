"""From a corpus to a finished run: the session, the loop and its parts."""
