"""Measures how long a revocation really takes, at every node."""
