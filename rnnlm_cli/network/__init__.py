"""The network's equations, in numpy and in torch."""
