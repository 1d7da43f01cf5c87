"""The texts that `decode` or `choose` has tried, and the model's steps for them."""
