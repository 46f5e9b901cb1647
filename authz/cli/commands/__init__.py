"""One module a command. Each has a Typer `app` and imports heavy libraries only when run."""
