"""Reads the changelogs of derived tables, for `changes()` and for subscribers.

`stored` scans a changelog's pages, or a snapshot of its table. `reader` gives the rows after a
cursor, and `subscription` keeps on reading. A cursor holds all of a reader's state, so any frontend
can resume from it. `kalends_frontend/plan/changelog.py` defines cursors and the columns that users
see, and `kalends_common/catalog/changelog.py` says how the rows are stored.
"""
