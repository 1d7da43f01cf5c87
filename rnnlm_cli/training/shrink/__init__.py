"""`rnnlm shrink`: a smaller file from a trained model."""
