"""Users in SQL: the statements that change them, and the rights that all others need."""
