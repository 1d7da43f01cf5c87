"""A model that recalls the text that it has read. docs/recall.md explains the method."""
