"""What a datanode does for derived tables.

`service` answers the calls, and `committing` takes a commit from its stream to its log records. A
backup holds commits back for a moment with the `commit_lock`.

A `share` is what a commit does in one region. It decodes each of the `named_scopes`, and passes it
to `editing` to replace rows, to `adjusting` for closed windows, or to `client_changes` for a write
or delete of a former target. Those find what differs by `comparison`, and gather that in `staging`,
with the rows of the `changelog_writer` and the `log_writer`.
"""
