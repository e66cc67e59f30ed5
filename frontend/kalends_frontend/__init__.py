"""The frontend: takes SQL and writes, plans and runs them, and holds no state of its own.

`node` puts the role together. Each package imports only those that follow it here: `api` (the
protocols), `statements` (one handler for each kind), `system` (the system tables), `derived`
(continuous queries and dynamic tables), `runtime` (a request and its services), `changelogs` and
`ingest` (following and writing tables), `execution`, `planner`, `sql` (the parser and binder),
`plan` (the operators), and last `cluster` (the calls to other nodes) and `settings`.
"""
