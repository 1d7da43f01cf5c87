"""From gradients to changes of the weights."""
