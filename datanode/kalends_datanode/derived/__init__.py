"""What a datanode does for derived tables.

`service` answers the calls. `committing` takes a commit from its stream to one log record: it finds
what differs by `comparison`, and gathers that and the rows of the `changelog_writer` in `staging`.
A backup holds commits back for a moment with the `commit_lock`.
"""
