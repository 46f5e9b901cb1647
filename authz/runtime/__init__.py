"""What every process needs: settings, logs, secrets and private files."""
