"""Sends checked rows to datanodes: `writer` splits them by region, and `dispatcher` calls."""
