"""Text to token ids and back, and where a tokenizer comes from."""
