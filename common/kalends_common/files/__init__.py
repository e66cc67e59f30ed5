"""Durable files: the disk, the frame around records, temporary folders, and a backup's names."""
