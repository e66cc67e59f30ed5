"""The frontend's view of its cluster: the cached catalog, sharding and failover."""
