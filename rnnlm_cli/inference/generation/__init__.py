"""Writing text: prompts, sampling, beam search, patterns and word completion."""
