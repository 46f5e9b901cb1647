"""The control plane: it issues and revokes keys, serves the feed and gives receipts."""
