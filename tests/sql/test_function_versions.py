"""A function that an older node lacks cannot be called until the cluster version has risen."""

import pytest

from kalends import errors
from kalends_common.calendar import Calendar, Precision, Zone
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.versions import LATEST
from kalends_common.limits import Limits
from kalends_frontend.sql.binder import Context, bind_select
from kalends_frontend.sql.binder.functions.definitions import ADDED_IN
from kalends_frontend.sql.parser import parse


def bound(text, cluster_version):
    catalog = Catalog(cluster_version=cluster_version)
    calendar = Calendar(Zone.named("UTC"), Precision.NS)
    context = Context(text, catalog, database=None, calendar=calendar, now=0, limits=Limits())
    return bind_select(context, parse(text, Limits()))


@pytest.mark.parametrize("call", ["sqrt(4)", "to_date(now())", "stddev(1)", "rank() OVER ()"])
def test_a_function_of_any_kind_waits_for_the_version_that_added_it(monkeypatch, call):
    name = call.partition("(")[0]
    monkeypatch.setitem(ADDED_IN, name, LATEST)
    with pytest.raises(errors.IncompatibleError, match=f"{name} needs cluster version"):
        bound(f"SELECT {call}", LATEST - 1)
    assert [column.name for column in bound(f"SELECT {call}", LATEST).columns] == [call]
