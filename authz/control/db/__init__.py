"""Tables, migrations, and all that differs between SQLite and PostgreSQL."""
