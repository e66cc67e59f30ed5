"""The frontend: takes SQL and writes, plans them, and holds no state of its own."""
