"""Metrics and traces, as every role has them. What a role reports is in its own `monitoring`."""
