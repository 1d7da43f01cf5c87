"""CTC prefix beam search, with a language model inside it."""
