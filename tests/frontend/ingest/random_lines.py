"""Makes bodies of line protocol, good and damaged, and holds the parser to its plain twin."""

from kalends_common.catalog.types import BIGINT
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines import field_types
from kalends_frontend.ingest.lines.parsing import parse
from kalends_frontend.ingest.lines.points import FIELD_TYPES, MAX_REPORTED_LINES
from tests.frontend.ingest import plain_lines

WORDS = ["a", "b", "A", "cpu", "Zürich", r"x\ y", r"k\=v", r"p\,q", r"C:\dir", 'q"r', "e", "#"]
VALUES = [
    *("1", "-1.5", "1e3", "4i", "-4i", "7u", "t", "FALSE", "NaN", "i"),
    *('""', '"x"', '"a b, c=d"', r'"say \"hi\""', r'"\\"', r'"\n"', '"two\nm v=1\nlines"'),
]
NOISE = [bytes([byte]) for byte in b' ,="\\\n\r\t#\0\xffiu1'] + [b"\\\\", b'""', b"\r\n", b"  "]
NOISE += [b"-", b".", b"\xc3", b"\xed\xa0\x80", b"\xe0\x9f\xbf", b"\xf4\x90\x80\x80", "😀".encode()]


def random_body(rng):
    def line():
        tags = [f",{rng.choice(WORDS)}={rng.choice(WORDS)}" for _ in range(rng.randrange(3))]
        fields = [f"{rng.choice(WORDS)}={rng.choice(VALUES)}" for _ in range(rng.randint(1, 4))]
        time = rng.choice(["", f" {rng.randrange(-9, 10**19)}"])
        end = rng.choice(["\n", "\n", "\r\n", "\n\n"])
        return f"{rng.choice(WORDS)}{''.join(tags)} {','.join(fields)}{time}{end}"

    text = "".join(line() for _ in range(rng.randint(1, 25)))
    return damaged(text, rng.choice([0, 1, 5, 40]), rng)


def uniform_text(rng):
    """Lines of a few measurements, each with its own fields, from a few sets of series."""
    kinds = [
        ["1", "-1.5", "1e3", "12345.678", "NaN"],
        ["4i", "-40000i", "i"],
        ["0i", "-7i", "100i", "-012345i", "9999999i"],
        ["7u", "18446744073709551615u"],
        ["t", "FALSE", "true"],
        ['""', '"x"', '"Zürich"', '"4i"'],
    ]
    names = ["a", "b", "ab", "usage_user", "Zürich", 'q"r', "#", "a_name_of_more_than_16_bytes"]
    layouts = {
        measurement: {name: rng.choice(kinds) for name in rng.sample(names, rng.randint(1, 4))}
        for measurement in rng.sample(["m", "cpu", r"p\,q"], rng.randint(1, 3))
    }
    tags = rng.sample(["", ",a=1", ",a=2", r",a=k\=v,b=2", ",b=1,a=1", ",a=1,a=2"], 3)
    has_time, end = rng.random() < 0.7, rng.choice(["\n", "\r\n"])
    lines = []
    for measurement in rng.choices(list(layouts), k=rng.randint(1, 12)):
        fields = [f"{name}={rng.choice(kind)}" for name, kind in layouts[measurement].items()]
        time = f" {rng.randrange(-9, 10 ** rng.randrange(20))}" * has_time
        lines.append(f"{measurement}{rng.choice(tags)} {','.join(fields)}{time}{end}")
    return "".join(lines)


def damaged(text, places, rng):
    body = bytearray(text.encode())
    for _ in range(places):
        at = rng.randrange(len(body) + 1)
        body[at : at + rng.randrange(3)] = rng.choice([b"", *NOISE])
    return bytes(body)


def cut(body, limits=None):
    """Returns what `plain_lines.cut` does, but by the parser, with its refusals."""
    measurements, refusals = parse(body, limits or Limits())
    return lines_of(measurements), refusals


def lines_of(measurements):
    """Returns each line by its number, and checks each value against its text on the way."""
    found = {}
    for measurement, points in measurements.items():
        tags = [[] for _ in range(points.series_count)]
        fields, times = [[] for _ in points.lines], [b""] * len(points.lines)
        for name, values in sorted(points.tags.items()):
            for series, text in _cells(values):
                tags[series].append((name, text.decode()))
        for name, kind in sorted(points.fields, key=lambda k: (k.name, str(FIELD_TYPES[k.kind]))):
            for row, text in _cells(points.fields[name, kind], FIELD_TYPES[kind]):
                fields[row].append((name, str(FIELD_TYPES[kind]), text))
        for row, text in _cells(points.times, BIGINT):
            times[row] = text
        assert points.lines.tolist() == sorted(points.lines)
        assert set(points.series.tolist()) == set(range(points.series_count))
        assert not points.are_alike or len(set(map(tuple, tags))) == len(tags)
        for row, line in enumerate(points.lines.tolist()):
            own_tags = tags[points.series[row]]
            found[line] = plain_lines.Line(measurement, own_tags, fields[row], times[row])
    firsts = [points.lines[0] for points in measurements.values()]
    assert firsts == sorted(firsts)
    return found


def _cells(values, type_=None):
    positions, texts = values.positions.tolist(), values.texts.to_pylist()
    assert positions == sorted(positions)
    assert not values.is_short or all(len(text) <= 15 for text in texts)
    if type_ is not None:
        # By `repr`, 0.0 is not -0.0.
        expected = [repr(plain_lines.value_of(text, str(type_))) for text in texts]
        assert list(map(repr, field_types.read(values, type_).to_pylist())) == expected, texts
    return zip(positions, texts, strict=True)


def check(body, limits):
    """Asserts that the parser and its plain twin find the same lines, values and errors."""
    found, refusals = cut(body, limits)
    good, bad = plain_lines.cut(body, limits)
    assert found == good, body
    assert (refusals.count, refusals.first) == (len(bad), bad[:MAX_REPORTED_LINES]), body
