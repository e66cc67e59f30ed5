"""Backup and restore, as a relay: a frontend stores nothing, and never learns where a backup is."""

from frontend.backup.service import BackupService

__all__ = ["BackupService"]
