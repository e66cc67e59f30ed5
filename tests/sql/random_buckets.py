"""Seeded queries of what DuckDB spells otherwise: ranges of buckets, and the picking of a row.

`{ours|theirs}` gives both spellings.
"""

from datetime import timedelta

from tests.sql.random_queries import START, aggregate, condition, source


def _pick(random):
    """A tie goes by time, and then by the tags."""
    value = random.choice(["n", "v", "kwh", "note", "site"])
    function, key = random.choice(["first", "last"]), random.choice(["time", "time", "phase", "n"])
    ours = f"{function}({value})"
    if key != "time":
        ours = f"arg_{'min' if function == 'first' else 'max'}({value}, {key})"
    kept = f"FILTER (WHERE {value} IS NOT NULL AND {key} IS NOT NULL)"
    return f"{{{ours}|{function}({value} ORDER BY {key}, time, site, phase) {kept}}}"


def _picks(random):
    keys = random.sample(["site", "phase", "date_trunc('week', time)"], random.randrange(3))
    items = [*keys, *(_pick(random) for _ in range(random.randint(1, 3)))]
    items += [aggregate(random) for _ in range(random.randrange(3))]
    order = ", ".join(str(n + 1) for n in range(len(items)))
    grouped = f"GROUP BY {', '.join(keys)}" * bool(keys)
    return f"SELECT {', '.join(items)} FROM m WHERE {condition(random)} {grouped} ORDER BY {order}"


def _range(random):
    first = START + timedelta(hours=6 * random.randrange(280))
    last = first + timedelta(hours=random.randrange(1, 900))
    start, end = (f"'{each:%Y-%m-%d %H:%M}'" for each in (first, last))
    width = random.choice([12, 36, 240])
    step = random.choice([width, width, 24, 100])
    ours = f"([{start}, {end}), {width}h{f', {step}h' * (step != width)})"
    buckets = (
        f"JOIN range({start}::TIMESTAMP, {end}::TIMESTAMP, INTERVAL {step} HOUR) b(bucket)"
        f" ON time >= bucket AND time < least(bucket + INTERVAL {width} HOUR, {end}::TIMESTAMP)"
    )
    key, where = random.choice(["", ", site"]), random.choice(["true", *[condition(random, 1)] * 4])
    return (
        f"SELECT {{time|bucket}}{key}, {aggregate(random)} FROM {source(random)} x {{|{buckets}}}"
        f" WHERE {where} GROUP BY {{{ours}|bucket}}{key} ORDER BY 1{key}"
    )


def query(random):
    return _range(random) if random.random() < 0.6 else _picks(random)
