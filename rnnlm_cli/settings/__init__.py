"""Each setting's default, help and check, stated once. Flags and TOML keys come from here.

The settings that the user gave travel in a plain dict (`Given`). The plan fills in the rest, and
only then is there a `Settings`, in which nothing is unset.
"""
