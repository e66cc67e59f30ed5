"""The bytes of the PostgreSQL protocol, with no knowledge of what a statement does.

`channel` frames the `messages` that a client sends and the `replies` that it gets, and `handshake`
logs it in. `parameters` and `rows` convert values to and from PostgreSQL's `wire_types`, and
`errors` gives each error its SQLSTATE.
"""
