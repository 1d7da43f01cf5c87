"""The plan, batches, optimizers and the loop."""
