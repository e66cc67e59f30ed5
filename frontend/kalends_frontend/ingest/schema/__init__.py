"""What a table demands of a write (defaults, NOT NULL, keys), and what a write may add to it."""
