"""Conversion of written values to their columns' types. A value that does not fit becomes NULL."""
