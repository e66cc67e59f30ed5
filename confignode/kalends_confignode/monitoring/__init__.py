"""What a config node reports: its part in Raft and, while it leads, the whole cluster's state."""
