"""Delivery of checked rows to datanodes: `writer` shards them, and `dispatcher` sends them."""
