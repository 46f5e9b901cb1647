"""The fault campaign behind docs/reliability.md. Run it with `make chaos`. Linux only."""
