"""Reading a derived table's changelog. `kalends_common/catalog/changelog.py` says how it is stored.

`reader` gives the rows after a `cursor`, from `stored` pages or a `snapshot`. `subscription` keeps
reading. Where a reader stands is all in its cursor, so any frontend can go on from it.
"""
