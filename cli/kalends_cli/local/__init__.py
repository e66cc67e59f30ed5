"""A `cluster` on one machine: its `layout`, `ports` and `processes`, and its `maintenance`."""
