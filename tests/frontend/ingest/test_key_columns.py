"""Line protocol gives a key column as a tag or as a field."""

import random
import re

from kalends_common.calendar import UTC, Calendar, Precision
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import BIGINT, STRING, TIMESTAMP
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines.binding import LineBinding, TimeContext
from kalends_frontend.ingest.lines.parsing import parse
from kalends_frontend.ingest.schema import duplicates

TIME, UNITS = Column("time", TIMESTAMP), Column("units", BIGINT)
CUSTOMER = Column("customer", STRING, is_tag=True, is_required=True)
ID = Column("id", STRING, is_key=True, is_required=True)
PART = Column("part no", BIGINT, is_key=True, is_required=True, default_value="0")
TABLES = {
    "usage": Table("d", "usage", (TIME, CUSTOMER, ID, PART, UNITS), 1, id=1),
    "other": Table("d", "other", (TIME, UNITS), 1, id=2),
}
CLOCK = TimeContext(Calendar(UTC, Precision.NS), 1, 0)


def bound(lines):
    """Each table's rows, and the numbers of the good lines."""
    parts, refusals = parse("\n".join(lines).encode(), Limits())
    rows, good = {}, []
    for name, own in parts.items():
        binding = LineBinding(own, TABLES[name], CLOCK, Limits(), refusals)
        rows[name] = binding.rows()
        good += binding.good_lines.tolist()
    return rows, sorted(good)


def random_line(rng, faults):
    """A line, and the row that it stands for unless it is bad."""
    customer, id_ = (rng.choice(["a", "b c", "x,id=y", "é"]) for _ in range(2))
    escaped = [re.sub("[ ,=]", r"\\\g<0>", text) for text in (customer, id_)]
    tags, fields, part = [f"customer={escaped[0]}", f"id={escaped[1]}"], ["units=1i"], 0
    if rng.random() < 0.5:
        tags.append(f"part\\ no={(part := rng.randrange(9))}")
    fault = rng.choice(faults)
    if fault in ("as a field", "missing"):
        del tags[1]
    if fault in ("as a field", "both"):
        fields.append(f'id="{id_}"')
    if fault in ("id=", "id=a=b"):
        tags[1] = fault
    if fault in ("id=again", "part\\ no=x", "idle=1"):
        tags.append(fault)
    rng.shuffle(tags)
    row = (customer, id_, part) if fault in (None, "as a field") else None
    return f"usage,{','.join(tags)} {','.join(fields)} 1", row


def test_the_rows_are_those_that_the_lines_stand_for():
    faults = ["as a field", "missing", "both", "id=", "id=a=b", "id=again", "part\\ no=x", "idle=1"]
    for seed in range(40):
        rng = random.Random(seed)
        chosen = [None, None, *rng.sample(faults, seed % 3)]
        lines, expected = zip(*(random_line(rng, chosen) for _ in range(12)), strict=True)
        rows, good = bound([*lines, "other,id=z units=1i 1"])
        assert good == [n for n, row in enumerate([*expected, "other"], 1) if row], lines
        assert rows["other"].tags["id"].to_pylist() == ["z"]
        columns = rows["usage"].to_columns(TABLES["usage"])
        got = zip(*(columns[c.name].to_pylist() for c in (CUSTOMER, ID, PART)), strict=True)
        assert list(got) == [row for row in expected if row], lines


def test_ids_given_as_tags_do_not_make_series():
    lines = [f"usage,id=e{n},customer=c{n % 2} units=1i {n}" for n in range(100)]
    rows, _ = bound(lines)
    assert rows["usage"].series_count == 2


def test_only_lines_that_lose_a_value_count_as_overwritten():
    lines = [
        "usage,customer=a,id=1 units=1i 1",
        "usage,id=1,customer=a units=2i 1",
        'usage,customer=a id="1",units=3i 1',
        "usage,customer=a,id=1 units=3i 1",
        "usage,customer=a,id=2 units=4i 1",
        "usage,customer=a,id=1 units=5i 2",
        "usage,customer=b,id=1 units=6i 1",
    ]
    rows, _ = bound(lines)
    assert duplicates.count_overwritten(TABLES["usage"], rows["usage"]) == 2
