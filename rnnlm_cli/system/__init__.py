"""The machine and the process: cores, memory, the clock, forks and signals."""
