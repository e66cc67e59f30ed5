"""Encodes a statement's result as JSON, CSV or Arrow.

`results` encodes a whole result. `cells` says how each type is spelled, and has a kernel write the
rows. `csv_text` quotes and escapes the strings of CSV.
"""
