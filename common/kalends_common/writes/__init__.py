"""Rows on their way from a frontend to storage."""
