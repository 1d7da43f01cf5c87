"""The network, in numpy and in torch. Read cells.py, forward.py and loss.py first."""
