"""What to write in place of other databases' words, where the grammar stops at them."""

REMEDIES: dict[tuple[str, ...], str] = {
    ("NONE", ")"): "To leave out empty buckets, leave out FILL.",
    ("TZ", "("): "Give the zone with --tz or SET TIME ZONE, and write a local day as 1cd.",
    ("~", "/"): "To match a regular expression, write regexp_matches(column, 'pattern').",
    ("FOR",): "A continuous query needs no FOR, since late rows are repaired.",
    ("MEASUREMENTS",): "SHOW TABLES lists them.",
    ("TIMESERIES",): "Series are in tables: see SHOW TABLES, DESCRIBE and CREATE TABLE.",
    ("BY", "DEVICE"): "Rows are already by device. Select the tags that name it.",
    ("AT", "TIME", "ZONE"): (
        "Times are read and shown in the zone of SET TIME ZONE. For another zone's days, write "
        "date_bin(1cd, time, NULL, 'Europe/Berlin')."
    ),
    ("WITHIN", "GROUP", "("): (
        "For a percentile, write quantile_cont(x, 0.95) or quantile_disc(x, 0.95); for the mode, "
        "GROUP BY x ORDER BY count(*) DESC LIMIT 1."
    ),
    ("WITH", "TIES"): "To keep ties, write QUALIFY rank() OVER (ORDER BY x) <= n.",
}
