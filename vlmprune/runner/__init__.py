"""Plans a table, then runs its cells."""
