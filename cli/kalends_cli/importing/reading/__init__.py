"""Reads CSV and Parquet files as blocks of cells, and keeps track of the rows that are bad."""
