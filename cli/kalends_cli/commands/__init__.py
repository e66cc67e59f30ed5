"""Flags and help, a module for each family of commands.

Every command's module is imported to show any help, so each imports what does the work only when
it runs.
"""
