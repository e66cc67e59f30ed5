"""Checks a whole file before any of it is stored, with a module for each kind of file."""
