"""The replication protocol. It has no clock, lock, socket or disk, so it can be simulated.

The `core` holds a node's `leases`, and a `primary` or a `follower` for each of its regions. They
exchange `messages`.
"""
