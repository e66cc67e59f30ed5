"""The read-only system tables, which describe a cluster in SQL."""
