"""The functions that SQL can call, and their binding functions.

A binding function checks a call's arguments, and returns the expression that computes the call.

`scalar` looks a scalar function up. It is in `builtin` if DuckDB computes it from arguments of
fixed types, and otherwise in `generic`, `temporal` or `legacy`. `aggregates` and `windows` hold the
other two kinds. docs/architecture.md says how to add one.
"""
