"""The index of a table's series in one region.

`series` gives each set of tags an id, and stores the ids.
`matching` finds the series that meet a condition, by way of each tag's `postings`.
"""
