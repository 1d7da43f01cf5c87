"""A model at work for a recogniser or an input method: `decode`, `rescore` and `choose`.

`decode` reads `scores` and `labels`, runs `search` on the texts in `prefixes`, and gets its words
from `transcript`. `decoder` puts these together, and `clip_set` does so for many files.
"""
