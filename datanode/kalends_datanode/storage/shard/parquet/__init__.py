"""The little of Parquet that Kalends writes itself, to make Arrow's files smaller."""
