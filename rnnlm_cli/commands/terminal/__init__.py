"""How results, messages and help are laid out."""
