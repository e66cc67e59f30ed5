"""The little of Parquet that we write ourselves, to make Arrow's files smaller."""
