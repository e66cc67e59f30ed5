"""Reads the logs of derived tables: their changelogs, and the adjustments of closed windows.

`stored` finds what each region holds of a log, and scans it. `merging` puts the regions' rows in
commit order. `reader` gives the rows after a cursor, and `subscription` keeps on reading. `as_of`
scans the changes that `FOR SYSTEM_TIME AS OF` undoes.

A cursor holds all of a reader's state, so any frontend can resume from it.
`kalends_frontend/plan/changelog.py` defines cursors and the columns that users see, and
`kalends_common/catalog/changelog.py` says how the rows are stored.
"""
