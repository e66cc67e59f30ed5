"""Converts cells to the types of the table's columns, and says why a cell does not fit."""
