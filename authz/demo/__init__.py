"""The whole system on loopback, with a tour of what it does."""
