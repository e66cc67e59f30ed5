"""Durable files: the disk, the frame around records, and temporary folders."""
