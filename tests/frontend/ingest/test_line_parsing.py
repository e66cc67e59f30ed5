import random

import numpy as np
import pytest

from kalends.errors import DataError, LimitError
from kalends_common.caches import Memo
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines import field_types
from kalends_frontend.ingest.lines.exact_lines import series_key
from kalends_frontend.ingest.lines.fast_lines import FastLines
from kalends_frontend.ingest.lines.parsing import LineParser
from kalends_frontend.ingest.lines.points import FIELD_TYPES, Points
from kalends_frontend.ingest.lines.uniform_lines import UniformLines

PARSERS = {
    "exact": LineParser(Limits(), min_fast_bytes=1 << 40),
    "fast": LineParser(Limits(), min_fast_bytes=0),
    "fast in small blocks": LineParser(Limits(), min_fast_bytes=0, block_bytes=150),
    "uniform": LineParser(Limits(), min_fast_bytes=0, min_uniform_lines=1),
    "uniform in short stretches": LineParser(Limits(), 0, block_bytes=120, min_uniform_lines=1),
}

WORDS = ["a", "b", "A", "cpu", "Zürich", r"x\ y", r"k\=v", r"p\,q", r"C:\dir", 'q"r', "e", "#"]
VALUES = [
    *("1", "-1.5", "1e3", "4i", "-4i", "7u", "t", "FALSE", "NaN", "i"),
    *('""', '"x"', '"a b, c=d"', r'"say \"hi\""', r'"\\"', r'"\n"', '"two\nm v=1\nlines"'),
]
NOISE = [bytes([byte]) for byte in b' ,="\\\n\r\t#\0\xffiu1'] + [b"\\\\", b'""', b"\r\n", b"  "]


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


def cut(parser, body):
    """Each good line's parts by its number, and the refusals."""
    parts, refusals = parser.parse(body)
    found = {}
    for points in map(Points.merged, parts.values()):
        lines = points.lines.tolist()
        assert lines == sorted(lines)
        for line, series, time in zip(lines, points.series, points.times.to_pylist(), strict=True):
            key = points.keys[series]
            names, values = (text.decode().split("\n")[:-1] for text in key[1:])
            found[line] = (key.measurement, dict(zip(names, values, strict=True)), [], time)
        for (name, kind), cells in sorted(points.fields.items()):
            if cells.values is not None:
                assert cells.values == field_types.read(cells.texts, FIELD_TYPES[kind])
            for line, text in zip(cells.lines.tolist(), cells.texts.to_pylist(), strict=True):
                found[line][2].append((name, str(FIELD_TYPES[kind]), text))
    return found, refusals


def odd_lines(body):
    keys = Memo(lambda key: series_key(key, Limits()), 1 << 20)
    return FastLines(np.frombuffer(body, np.uint8), keys, Limits()).odd_lines.tolist()


@pytest.fixture(params=PARSERS.values(), ids=PARSERS)
def parser(request):
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_the_fast_parser_cuts_random_and_damaged_lines_as_the_exact_one_does(first_seed):
    for seed in range(first_seed, first_seed + 200):
        body = random_body(random.Random(seed))
        exact, *others = (cut(parser, body) for parser in PARSERS.values())
        assert others == [exact] * len(others), (seed, body)


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 1_500, 500))
def test_lines_that_are_uniform_or_nearly_so_are_cut_as_the_exact_parser_does(first_seed):
    for seed in range(first_seed, first_seed + 500):
        rng = random.Random(seed)
        body = damaged(uniform_text(rng), rng.choice([0, 1, 1, 1, 2]), rng)
        exact = cut(PARSERS["exact"], body)
        assert cut(PARSERS["uniform"], body) == exact, (seed, body)
        assert cut(PARSERS["uniform in short stretches"], body) == exact, (seed, body)


def test_uniform_lines_are_taken_as_such_and_their_tables_come_in_the_order_written():
    uniform = UniformLines(Memo(lambda key: series_key(key, Limits()), 1 << 20), Limits(), 1)
    for seed in range(100):
        body = uniform_text(random.Random(seed)).encode()
        points = uniform.cut(np.frombuffer(body, np.uint8), 1)
        assert list(points) == list(PARSERS["exact"].parse(body)[0]), seed


def test_a_set_of_series_is_known_again_in_any_order_and_never_taken_for_another():
    parser = LineParser(Limits(), min_fast_bytes=0, min_uniform_lines=1)

    def keys(sites):
        body = "".join(f"m,site={site} v=1\n" for site in sites).encode()
        (points,) = parser.parse(body)[0]["m"]
        found = points.keys.tags["site"].texts.take(points.series)
        assert b"".join(found.to_pylist()) == sites.encode()
        return points.keys

    first = keys("abd")
    assert keys("dbab") is first
    assert keys("acd") is not first


def test_escapes_are_undone(parser):
    line = rb'my\ t\,x,si\ te=a\,b\=c,dir=C:\a\\b f\=g=1i,s="\"q\" \\ \n",u=2u,b=t,x=-1.5 60'
    fields = [
        ("b", "BOOLEAN", b"t"),
        ("f=g", "BIGINT", b"1"),
        ("s", "STRING", rb'"q" \ \n'),
        ("u", "UBIGINT", b"2"),
        ("x", "DOUBLE", b"-1.5"),
    ]
    tags = {"si te": "a,b=c", "dir": r"C:\a\\b"}
    assert cut(parser, line)[0] == {1: ("my t,x", tags, fields, b"60")}


def test_lines_keep_their_numbers_past_comments_blanks_and_strings_with_newlines(parser):
    body = b'\xef\xbb\xbf# note\r\n\r\nm s="one\nm v=9\nthree" 1\r\n  m  v=2   2 \t\r\nm v=3'
    found, refusals = cut(parser, body)
    assert refusals.count == 0
    assert found == {
        3: ("m", {}, [("s", "STRING", b"one\nm v=9\nthree")], b"1"),
        6: ("m", {}, [("v", "DOUBLE", b"2")], b"2"),
        7: ("m", {}, [("v", "DOUBLE", b"3")], b""),
    }


def test_the_string_of_a_bad_line_is_never_read_as_lines(parser):
    found, refusals = cut(parser, b'm,bad s="\nother v=1\n" 1\nm v=2')
    assert (list(found), refusals.count) == ([4], 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"m", "ends where a field should be"),
        (b"m,site=a 60", "not a field"),
        (b"m,site= v=1", "not name=value"),
        (b"m,site=a=b v=1", "not name=value"),
        (b",site=a v=1", "empty"),
        (b"m v=", "no value"),
        (b"m =1", "empty"),
        (b"m v=1,", "ends where a field should be"),
        (b"m v=1 w=2 3", "only a time"),
        (b'm s="open', "not closed"),
        (b'm s="a"b', "not closed"),
        (b"m v=1 1\rm v=2 2", "carriage return"),
        (b"# note\rm v=2 2", "carriage return"),
        (b"m,site=Z\xfcrich v=1", "UTF-8"),
    ],
)
def test_a_malformed_line_is_refused_alone_with_its_cause(parser, line, cause):
    found, refusals = cut(parser, b'm v=1\n%b\nm s="x"\n' % line)
    assert list(found) == [1, 3]
    assert [number for number, _ in refusals.first] == [2]
    assert cause in refusals.first[0][1]


def test_all_bad_lines_are_counted_and_the_first_twenty_named(parser):
    _, refusals = cut(parser, b"bad\n" * 50)
    assert (refusals.count, [line for line, _ in refusals.first]) == (50, list(range(1, 21)))


def test_what_telegraf_sends_takes_the_fast_path():
    body = (
        b"cpu,cpu=cpu0,host=a usage_idle=98.5,usage_user=1 1700000000000000000\n"
        b'system,host=a uptime=9000u,uptime_format="1 day,  2:03" 1700000000000000000\r\n'
        b"disk,path=C:\\ drive,mode=rw free=12i,ok=true\n"
        b'log,host="a" Percent\\ Idle=1e-3,message="said \\"no\\", C:\\\\dir" 5\n'
        b"\r\n\n"
    )
    assert odd_lines(body) == []


def test_an_odd_line_takes_no_other_off_the_fast_path():
    good = b'm,site=Z\xc3\xbcrich v=1,s="a b" 1\n' * 100
    odd = [b'm s="open\n', b"m,site=\xff v=1\n", b"m  v=1\n", b"m v\n"]
    assert odd_lines(good + good.join(odd) + good) == [100, 201, 302, 403]


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        (b"m a=1\nm b=1\nm c=1\nm d=1", "max_write_cells"),
        (b"a v=1\nb v=1\nc v=1", "max_write_tables"),
    ],
)
@pytest.mark.parametrize("min_fast_bytes", [0, 1 << 40])
def test_a_request_past_a_limit_is_refused_while_it_is_cut(body, limit, min_fast_bytes):
    with pytest.raises(LimitError, match=limit):
        LineParser(Limits(max_write_cells=19, max_write_tables=2), min_fast_bytes).parse(body)


@pytest.mark.parametrize(
    "wide",
    [
        b"w a=1,b=1,c=1,d=1",
        b"w,a=1,b=1,c=1,d=1 v=1",
        b'w a=1,b=1,c=1,d=1,e=1,f="text\nm v=9\n",g="more\nm v=9\n"',
    ],
)
@pytest.mark.parametrize("min_fast_bytes", [0, 1 << 40])
def test_a_line_with_too_many_columns_is_bad_up_to_its_end(wide, min_fast_bytes):
    parser = LineParser(Limits(max_columns=3), min_fast_bytes, min_uniform_lines=1)
    parts, refusals = parser.parse(b"m v=1\n%b\nm v=2" % wide)
    assert list(parts) == ["m"]
    assert Points.merged(parts["m"]).lines.tolist() == [1, 3 + wide.count(b"\n")]
    assert (refusals.count, refusals.first[0][0]) == (1, 2)
    assert "max_columns = 3" in refusals.first[0][1]


def test_utf_16_is_refused_by_name(parser):
    with pytest.raises(DataError, match="UTF-16"):
        parser.parse("m v=1".encode("utf-16"))
