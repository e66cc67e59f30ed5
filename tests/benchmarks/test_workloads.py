"""The generators, judged by reading their line protocol back one line at a time."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from statistics import fmean
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.answers import check, from_rows
from benchmarks.questions import Downsample, Exceeding, LastBuckets, LastPoint
from benchmarks.workloads import cpu, head_end, metering
from benchmarks.workloads.feed import Feed

REDUCE = {"avg": fmean, "max": max, "sum of squares": lambda values: sum(v * v for v in values)}


def points(feed):
    for line in b"".join(feed.lines).decode().splitlines():
        series, fields, time_ns = line.split(" ")
        table, *tags = series.split(",")
        assert table == feed.workload.table
        pairs = (field.removesuffix("i").split("=") for field in fields.split(","))
        yield (
            int(time_ns) // 10**9,
            dict(tag.split("=") for tag in tags),
            {name: Decimal(text) for name, text in pairs},
        )


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    workload = cpu.generate("cpu-only", hosts=3, hours=13, runs=2, seed=1)
    return Feed(workload, tmp_path_factory.mktemp("hosts"))


@pytest.fixture(scope="module")
def meters(tmp_path_factory):
    return Feed(metering.generate(meters=2, runs=1, seed=1), tmp_path_factory.mktemp("meters"))


def test_a_seed_fixes_the_data_and_the_queries(hosts, tmp_path):
    for seed in (1, 2):
        again = cpu.generate("cpu-only", 3, 13, 2, seed)
        assert (again.queries == hosts.workload.queries) == (seed == 1)
        assert (Feed(again, tmp_path).lines == hosts.lines) == (seed == 1)


def test_every_host_reports_every_ten_seconds_in_requests_of_ten_thousand_lines(hosts):
    assert [bytes(body).count(b"\n") for body in hosts.lines] == [10_000, 4_040]
    assert hosts.workload.rows == 14_040
    assert [(time_s, tags["hostname"]) for time_s, tags, _ in points(hosts)] == [
        (cpu.START_S + 10 * step, f"host_{n}") for step in range(13 * 360) for n in range(3)
    ]


def test_a_host_keeps_its_ten_tags(hosts):
    series = {tuple(tags.items()) for _, tags, _ in points(hosts)}
    assert [len(tags) for tags in series] == [10, 10, 10]


def test_fields_are_integer_walks_of_unit_steps_clamped_to_a_percentage(hosts):
    usage = np.array([list(map(int, f.values())) for _, _, f in points(hosts)]).reshape(-1, 3, 10)
    assert (usage.min(), usage.max()) == (0, 100)
    # Truncating both ends of a step adds 1/6 to its variance.
    assert np.diff(usage, axis=0).var() == pytest.approx(1 + 1 / 6, abs=0.05)


@pytest.mark.slow
def test_arrow_batches_hold_the_rows_of_the_lines(hosts, meters):
    for feed in (hosts, meters):
        table = pa.concat_tables(pa.ipc.open_stream(body).read_all() for body in feed.batches)
        columns = [table["time"].cast(pa.int64()), *table.columns[1:]]
        assert sorted(zip(*(column.to_pylist() for column in columns), strict=True)) == sorted(
            (time_s, *tags.values(), *fields.values()) for time_s, tags, fields in points(feed)
        )


def test_a_head_end_sends_each_reading_once_and_no_two_requests_have_the_same_meters(tmp_path):
    feed = Feed(head_end.generate(meters=12_000, hours=1, seed=1), tmp_path)
    requests = [[line.split() for line in bytes(body).splitlines()] for body in feed.lines]
    assert len({frozenset(head for head, _, _ in lines) for lines in requests}) == 5
    assert len({(head, time) for lines in requests for head, _, time in lines}) == 48_000
    assert all({fields.count(b"=") for _, fields, _ in lines} == {1, 2} for lines in requests)
    assert sum(bytes(body).count(b"kvarh=") for body in feed.lines) == 9_600
    assert feed.workload.values == 48_000 + 9_600


def test_a_head_ends_sums_and_batches_have_a_second_field_only_where_its_lines_do(tmp_path):
    feed = Feed(head_end.generate(meters=10, hours=2, seed=1), tmp_path)
    (table,) = (pa.ipc.open_stream(body).read_all() for body in feed.batches)
    january_s = int(datetime(2024, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")).timestamp())
    for proof, count in zip(feed.workload.proofs, (10, 2), strict=True):
        sums = defaultdict(Decimal)
        for _, tags, fields in points(feed):
            if proof.field in fields:
                sums[tags["meter"]] += fields[proof.field]
        rows = [[january_s, meter, str(total)] for meter, total in sums.items()]
        check(from_rows(rows, is_grouped=True), feed.workload.answer(proof), "the lines")
        assert len(table[proof.field].drop_null()) == count * 8
        assert sum(table[proof.field].drop_null().to_pylist()) == sum(sums.values())


def test_timed_windows_differ_and_lie_within_the_data(hosts):
    questions = {query.name: query.questions for query in hosts.workload.queries}
    lengths = {cpu.SMALL_QUERY: 1, cpu.CROWD_QUERY: 1, "cpu-max-all-8": 8, "double-groupby-all": 12}
    for name, hours in lengths.items():
        assert len(set(questions[name])) == len(questions[name]) >= 3
        for question in questions[name]:
            assert question.end_s - question.start_s == hours * 3_600
            assert cpu.START_S <= question.start_s < question.end_s <= cpu.START_S + 13 * 3_600


def plain_answer(asked, rows):
    groups = defaultdict(list)
    if isinstance(asked, Downsample | Exceeding):
        rows = [
            (time_s, host, [fields[name] for name in asked.fields])
            for time_s, host, fields in rows
            if asked.start_s <= time_s < asked.end_s and host in (asked.hosts or [host])
        ]
    match asked:
        case Downsample():
            for time_s, host, values in rows:
                groups[time_s - time_s % asked.bucket_s, "" if asked.hosts else host].append(values)
            reduce = REDUCE[asked.function]
            return [[*key, *map(reduce, zip(*v, strict=True))] for key, v in groups.items()]
        case Exceeding():
            return [[time_s, host, *v] for time_s, host, v in rows if v[0] > asked.threshold]
        case LastBuckets():
            for time_s, _, fields in rows:
                if time_s < asked.end_s:
                    groups[time_s - time_s % asked.bucket_s].append(fields[asked.field])
            return [[time_s, "", max(v)] for time_s, v in groups.items()][-asked.count :]
        case LastPoint():
            return list({host: [t, host, *fields.values()] for t, host, fields in rows}.values())


def test_right_answers_about_hosts_are_those_of_the_lines(hosts):
    rows = [
        (time_s, tags["hostname"], {name: int(value) for name, value in fields.items()})
        for time_s, tags, fields in points(hosts)
    ]
    for query in hosts.workload.queries:
        right = hosts.workload.answer
        asked = next(each for each in query.questions if len(right(each).times_s))
        check(from_rows(plain_answer(asked, rows), is_grouped=True), right(asked), query.name)


def test_right_answers_about_meters_are_those_of_the_lines_by_the_local_clock(meters):
    monthly, daily, costs = (defaultdict(Decimal) for _ in range(3))
    tariffs = {each.meter: each for each in meters.workload.tariffs}
    counts = defaultdict(int)

    def starts_s(time_s):
        local = datetime.fromtimestamp(time_s, ZoneInfo("Europe/Berlin"))
        day = local.replace(hour=0, minute=0, second=0, fold=0)
        return int(day.timestamp()), int(day.replace(day=1).timestamp())

    for time_s, tags, fields in points(meters):
        (day_s, month_s), (meter, tariff, price) = starts_s(time_s), tariffs[tags["meter"]]
        monthly[month_s, meter] += fields["kwh"]
        daily[day_s, meter] += fields["kwh"]
        costs[month_s, tariff] += fields["kwh"] * Decimal(price)
        counts[day_s, meter] += 1
    assert set(counts.values()) == {92, 96, 100}
    *_, late = questions = [query.questions[0] for query in meters.workload.queries]
    changed = (starts_s(late.time_s)[0], late.meter)
    repaired = {changed: daily[changed] + Decimal(late.kwh)}
    for question, totals in zip(questions, (monthly, daily, costs, repaired), strict=True):
        found = from_rows([[*key, str(total)] for key, total in totals.items()], is_grouped=True)
        check(found, meters.workload.answer(question), "the lines")
