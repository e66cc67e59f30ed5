"""The config node: the catalog and continuous queries, replicated with Raft."""
