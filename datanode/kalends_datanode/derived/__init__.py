"""What a datanode does for derived tables.

`service` answers the calls. `committing` takes a commit from its stream to one log record, by way
of `scopes`, `comparison` and `changelog_writer`.
"""
