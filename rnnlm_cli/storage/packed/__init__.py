"""The .rnnlm file: its container, and the code in which it holds whole numbers."""
