"""The code that the three roles share. A module imports only from the rows below its own.

http                         the HTTP server of every role
cluster, derived,            joining a cluster; what derived tables are kept from;
monitoring                   metrics and traces
rpc, engine                  gRPC between nodes; evaluating expressions, in Arrow and DuckDB
access, plan, writes         who is calling; the parts of a query and of a write that travel
catalog                      the databases, tables, users and nodes
calendar, files, clock       time arithmetic; durable files; the clock that expiry goes by
columnar                     helpers for Arrow and NumPy
caches, limits, listening,   small tools that need nothing else
logs, memory, pacing
kernels                      compiled functions over buffers
compiled                     the check that they are compiled
"""
