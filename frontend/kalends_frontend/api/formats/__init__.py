"""Encodes a statement's result as JSON, CSV or Arrow.

`results` encodes a whole result. It has `cells` turn each column into text, and `row_text` join the
columns into rows. `csv_text` quotes and escapes the strings of CSV.
"""
