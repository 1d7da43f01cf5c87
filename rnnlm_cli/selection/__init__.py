"""`rnnlm select`: the lines or records of a pool that are most like a small text."""
