"""Looking inside: gradient flow and the HTML report."""

GRADIENT_LENGTH = 50  # the steps that `report` follows back, and `gradients` by default
