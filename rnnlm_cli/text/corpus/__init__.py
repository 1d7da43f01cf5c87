"""From the files that `train` and `ngram` are given to a split corpus of token ids."""
