"""The checker names each kind of wrong answer, and allows whatever a race allows."""

import pytest

from tests.faults import invoices, nemesis
from tests.faults.history import SITES, Operation, Outcome, values, violations
from tests.faults.invoices import ClosedRows, Reopening, WindowTotal

WHOLE = {(site, 0): (3, sum(values(site, 0))) for site in SITES}
OK, FAILED, UNKNOWN = Outcome


def change(kind, at_s, outcome=OK):
    return Operation(kind, 0, began_s=at_s, ended_s=at_s + 1, outcome=outcome)


def read(at_s, cells):
    return Operation("read", 0, began_s=at_s, ended_s=at_s + 1, outcome=OK, cells=cells)


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        ([change("write", 0), read(2, WHOLE)], None),
        ([change("write", 0), read(0.5, {}), read(0.6, WHOLE)], None),
        ([change("write", 0, UNKNOWN), read(2, {}), read(4, WHOLE)], None),
        ([change("write", 0), change("delete", 2, UNKNOWN), read(4, WHOLE), read(6, {})], None),
        ([change("write", 0), read(2, {})], "lost or stale"),
        ([change("write", 0), read(2, dict(list(WHOLE.items())[1:]))], "lost or stale"),
        ([change("write", 0, UNKNOWN), read(2, WHOLE), read(4, {})], "lost or stale"),
        ([change("write", 0), change("delete", 2, FAILED), read(4, {})], "lost or stale"),
        ([change("write", 0), read(2, WHOLE | {("s0", 0): (2, 1)})], "partial"),
        ([change("write", 0, FAILED), read(2, WHOLE)], "refused, yet stored"),
        ([change("write", 0), change("delete", 2), read(4, WHOLE)], "deleted, yet there"),
        (
            [change("write", 0), change("delete", 2, UNKNOWN), read(4, {}), read(6, WHOLE)],
            "deleted, yet there",
        ),
        ([read(0, WHOLE)], "invented"),
    ],
)
def test_a_history_gets_its_verdict(history, verdict):
    assert {each.partition(":")[0] for each in violations(history)} == {verdict} - {None}


@pytest.mark.parametrize(
    ("rows", "least", "most", "is_partial"), [(12, 5, 5, False), (11, 5, 5, True), (12, 4, 5, True)]
)
def test_a_window_must_have_all_its_rows_and_from_one_commit(rows, least, most, is_partial):
    totals = [WindowTotal(0, rows, least, most)]
    assert any(invoices.partial_windows("t", totals, rows=12)) == is_partial


def closed(**kwh_by_site):
    return ClosedRows(range(10, 11), {10: frozenset(kwh_by_site.items())} if kwh_by_site else {})


@pytest.mark.parametrize(
    ("events", "has_changed"),
    [
        ([closed(a=1), closed(a=1)], False),
        ([closed(a=1), Reopening(10), closed(a=2)], False),
        ([closed(a=1), Reopening(11), closed(a=2)], True),
        ([closed(a=1), closed(a=2)], True),
        ([closed(a=1), closed()], True),
        ([closed(), closed(a=1)], True),
    ],
)
def test_a_closed_window_may_change_only_once_it_is_reopened(events, has_changed):
    assert any(invoices.changed_closed_rows("t", events)) == has_changed


def test_a_seed_gives_the_same_faults_and_as_many_as_were_asked_for():
    rounds = list(nemesis.rounds(1, 200))
    assert rounds == list(nemesis.rounds(1, 200))
    assert sum(len(each.faults) for each in rounds) == 200
    kills = nemesis.rounds(1, 50, only_kills=True)
    assert {fault.kind for each in kills for fault in each.faults} == {"killed"}
