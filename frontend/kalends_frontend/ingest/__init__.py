"""Turns what clients write into rows, and stores them.

There are three ways in: `lines` for line protocol, `arrow` for Arrow tables, and `query_output` for
the rows of a query. Each converts its `values` to the columns' types and checks the rows against
the table's `schema`, and `delivery` then sends each row to its region.
"""
