"""Runs a node of any role.

`options` holds what the operator asked for, `assembly` puts the roles together, and `process` gives
them a process to themselves. `security`, `first_user` and `cluster_file` are steps of the start.
"""
