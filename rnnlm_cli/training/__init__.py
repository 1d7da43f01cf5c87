"""From a corpus to a finished run. `train.py` tells the whole story."""
