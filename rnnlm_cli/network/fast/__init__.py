"""Fast paths, each with a plain twin that the tests compare it with. The C code is optional."""
