"""What to write in place of InfluxQL's and IoTDB's words, where the grammar stops at them."""

REMEDIES: dict[tuple[str, ...], str] = {
    ("NONE", ")"): "To leave out empty buckets, leave out FILL.",
    ("TZ", "("): "Give the zone with --tz or SET TIME ZONE, and write a local day as 1cd.",
    ("~", "/"): "To match a regular expression, write regexp_matches(column, 'pattern').",
    ("FOR",): "A continuous query needs no FOR, since late rows are repaired.",
    ("MEASUREMENTS",): "SHOW TABLES lists them.",
    ("TIMESERIES",): "Series are in tables: see SHOW TABLES, DESCRIBE and CREATE TABLE.",
    ("BY", "DEVICE"): "Rows are already by device. Select the tags that name it.",
}
