import random
from functools import reduce

import pytest

from kalends.errors import DataError, LimitError
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines.parsing import parse
from kalends_frontend.ingest.lines.points import Points
from tests.frontend.ingest.random_lines import (
    check,
    cut,
    damaged,
    lines_of,
    random_body,
    uniform_text,
)


@pytest.mark.slow
def test_random_and_damaged_lines_are_cut_as_the_plain_twin_cuts_them():
    for seed in range(500):
        check(random_body(random.Random(seed)), Limits(max_columns=(2, 1_000)[seed % 2]))


@pytest.mark.slow
def test_lines_that_are_uniform_or_nearly_so_are_cut_as_the_plain_twin_cuts_them():
    for seed in range(1_500):
        rng = random.Random(seed)
        check(damaged(uniform_text(rng), rng.choice([0, 1, 1, 1, 2]), rng), Limits())


def test_numbers_are_read_exactly_on_both_sides_of_every_limit():
    rng = random.Random(1)
    edges = [edge + step for edge in (0, 2**53, 2**63, 10**19, 2**64) for step in (-1, 0, 1)]
    texts = ["", ".", "1.2.3", "+1", "0" * 19, "0" * 30 + "1", "1e22", "1e309", "5e-324"]
    for whole in [*edges, *(rng.randrange(10 ** rng.randrange(22)) for _ in range(200))]:
        digits = str(abs(whole))
        point = rng.randint(0, len(digits))
        texts += [digits, f"{digits[:point]}.{digits[point:]}"]
    # Each has a column of its own, since one odd value would leave all its column to Arrow.
    signed = [sign + text for text in texts for sign in ("", "-")]
    lines = [f"m{n} f={text},i={text}i,u={text}u {text}\n" for n, text in enumerate(signed)]
    check("".join(lines).encode(), Limits())


def test_names_are_refused_exactly_if_they_are_not_utf_8():
    edges = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    tails = [b"", b"\x80", b"\xbf\xbf", b"\x80\xc0", b"a"]
    for lead in range(0x80, 0x100):
        names = [b"a" * (lead % 9) + bytes([lead, edge]) + tail for edge in edges for tail in tails]
        check(b"".join(b"m,t=%b v=1\n" % name for name in names), Limits())


def test_measurements_that_are_merged_keep_their_lines_in_order():
    for seed in range(40):
        measurements, _ = parse(random_body(random.Random(seed)), Limits())
        if measurements:
            merged = reduce(Points.merged, measurements.values())
            apart = lines_of(measurements)
            expected = {number: line._replace(measurement="m") for number, line in apart.items()}
            assert lines_of({"m": merged}) == expected


def test_the_kernel_reads_plain_numbers_itself():
    (points,) = parse(b"m f=-1.25,i=-7i,u=7u 1700000000000000000", Limits())[0].values()
    read = [values.numbers.to_pylist() for values in (*points.fields.values(), points.times)]
    assert read == [[-1.25], [-7], [7], [1700000000000000000]]


def test_a_malformed_line_leaves_no_series_or_column():
    (points,) = parse(b"m,a=1 x=1,y\nother v\nm,b=1 v=1,w=\nm,b=1 v=2", Limits())[0].values()
    assert (points.series_count, list(points.tags), points.cell_count) == (1, ["b"], 3)


def test_escapes_are_undone():
    line = rb'my\ t\,x,si\ te=a\,b\=c,dir=C:\a\\b f\=g=1i,s="\"q\" \\ \n",u=2u,b=t,x=-1.5 60'
    fields = [
        ("b", "BOOLEAN", b"t"),
        ("f=g", "BIGINT", b"1"),
        ("s", "STRING", rb'"q" \ \n'),
        ("u", "UBIGINT", b"2"),
        ("x", "DOUBLE", b"-1.5"),
    ]
    tags = [("dir", r"C:\a\\b"), ("si te", "a,b=c")]
    assert cut(line)[0] == {1: ("my t,x", tags, fields, b"60")}


def test_lines_keep_their_numbers_past_comments_blanks_and_strings_with_newlines():
    body = b'\xef\xbb\xbf# note\r\n\r\nm s="one\nm v=9\nthree" 1\r\n  m  v=2   2 \t\r\nm v=3'
    found, refusals = cut(body)
    assert refusals.count == 0
    assert found == {
        3: ("m", [], [("s", "STRING", b"one\nm v=9\nthree")], b"1"),
        6: ("m", [], [("v", "DOUBLE", b"2")], b"2"),
        7: ("m", [], [("v", "DOUBLE", b"3")], b""),
    }


def test_the_string_of_a_bad_line_is_never_read_as_lines():
    found, refusals = cut(b'm,bad s="\nother v=1\n" 1\nm v=2')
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
def test_a_malformed_line_is_refused_alone_with_its_cause(line, cause):
    found, refusals = cut(b'm v=1\n%b\nm s="x"\n' % line)
    assert list(found) == [1, 3]
    assert [number for number, _ in refusals.first] == [2]
    assert cause in refusals.first[0][1]


def test_all_bad_lines_are_counted_and_the_first_twenty_named():
    _, refusals = cut(b"bad\n" * 50)
    assert (refusals.count, [line for line, _ in refusals.first]) == (50, list(range(1, 21)))


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        (b"m a=1\nm b=1\nm c=1\nm d=1", "max_write_cells"),
        (b"a v=1\nb v=1\nc v=1", "max_write_tables"),
        (b"m v=1\nbad\nbad\nbad", "max_malformed_lines = 2. The first is line 2"),
    ],
)
def test_a_request_past_a_limit_is_refused_while_it_is_cut(body, limit):
    with pytest.raises(LimitError, match=limit):
        parse(body, Limits(max_write_cells=19, max_write_tables=2, max_malformed_lines=2))


@pytest.mark.parametrize(
    "wide",
    [
        b"w a=1,b=1,c=1,d=1",
        b"w,a=1,b=1,c=1,d=1 v=1",
        b'w a=1,b=1,c=1,d=1,e=1,f="text\nm v=9\n",g="more\nm v=9\n"',
    ],
)
def test_a_line_with_too_many_columns_is_bad_up_to_its_end(wide):
    parts, refusals = parse(b"m v=1\n%b\nm v=2" % wide, Limits(max_columns=3))
    assert list(parts) == ["m"]
    assert parts["m"].lines.tolist() == [1, 3 + wide.count(b"\n")]
    assert (refusals.count, refusals.first[0][0]) == (1, 2)
    assert "max_columns = 3" in refusals.first[0][1]


def test_utf_16_is_refused_by_name():
    with pytest.raises(DataError, match="UTF-16"):
        parse("m v=1".encode("utf-16"), Limits())
