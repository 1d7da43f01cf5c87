"""Writing text: prompts, sampling and beam search."""
