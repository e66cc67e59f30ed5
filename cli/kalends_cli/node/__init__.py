"""Running a node: its `process`, its `security` and `first_user`, and its `cluster_file`."""
