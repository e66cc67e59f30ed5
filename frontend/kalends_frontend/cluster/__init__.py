"""How a frontend reaches the config nodes and the datanodes.

`client` makes the calls, on a cached catalog. `failover` decides how long a failed call is retried,
and `call_monitor` ends the calls that would hang. `sharding` maps series to regions, `shares`
keeps readers to whole commits, and `backup_cut` coordinates a consistent backup.
"""
