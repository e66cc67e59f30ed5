"""The replication protocol, with no clock, lock, socket or disk inside, so that it can be simulated.

The `core` holds a node's `leases`, and a `primary` or a `follower` for each of its regions. They
exchange `messages`.
"""
