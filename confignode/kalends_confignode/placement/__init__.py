"""Keeps every region's primary on a datanode that is up, and the datanodes evenly loaded.

`failure_detector` judges datanodes by their heartbeats, and `plan` decides from that and the
catalog. Both are pure, and keep nothing that a new leader would miss. `driver` gives them a clock
and Raft.
"""
