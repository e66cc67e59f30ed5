"""The datanode: stores regions, and scans and aggregates them."""
