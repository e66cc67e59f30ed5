"""Runs continuous queries, on the leader only.

`core` decides, with no clock, socket or thread inside: it holds one `task` for each stored query,
and starts their `runs` on frontends, by `workload`. `driver` gives it the time and carries out what
it says.
"""
