"""Speech recognition: n-best lists, rescoring and error rates."""
