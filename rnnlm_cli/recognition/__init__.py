"""Speech recognition: n-best lists, rescoring, CTC decoding and error rates."""
