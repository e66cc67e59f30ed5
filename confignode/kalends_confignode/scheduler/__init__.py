"""Decides when each continuous query runs, and on which frontend. Only the leader does this.

`core` decides, with no clock, socket or thread inside. It holds one `task` for each stored query,
and starts their `runs` on frontends. `driver` gives it the time and carries out what it says.
"""
