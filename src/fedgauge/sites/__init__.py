"""The way to the clients' rows: questions go out, and aggregates come back."""
