"""`--init-from`: training on from a parent run, on its own text or on a new one."""
