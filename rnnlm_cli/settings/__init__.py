"""Each setting's default, help and check, stated once. Flags and TOML keys come from here."""
