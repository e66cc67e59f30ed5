"""Talking to a running server: `connections`, `health` checks, and a `session` of SQL `script`s."""
