"""What the leader knows of its cluster: the state, who is up, and who is a member of Raft."""
