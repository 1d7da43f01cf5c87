"""One file a command. The only package that knows Typer, Rich or tqdm."""
