"""Keeps the store in step with the control plane."""
