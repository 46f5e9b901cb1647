"""The messages that node and control plane share. docs/feed.md is the specification."""
