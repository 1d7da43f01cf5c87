"""Looking inside: gradient flow and the HTML report."""
