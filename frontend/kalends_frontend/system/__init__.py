"""The read-only system tables, which describe a cluster in SQL.

`tables` defines each table's columns and rows. `provider` hands them to the binder, with only the
rows that the user may see.
"""
