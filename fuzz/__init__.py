"""Fuzzing of our parsers and API, and trials of the size limits. Run them with `make fuzz`."""
