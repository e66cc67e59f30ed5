"""Keeps each region on several datanodes. `docs/replication.md` says why it is safe.

The pure `core` holds a node's `leases`, and a `primary` or a `backup` for each region; they speak
in `messages`. The `driver` runs it. `links` call the other datanodes, whose `service` answers. A
`replica` does to the store what the core decides, `copying` files when the log is not enough, and
`leading` holds up each request until it is safe.
"""
