"""Keeps each region on several datanodes."""
