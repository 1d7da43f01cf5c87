"""Optional C code that makes training faster. Without it, torch computes the same things."""
