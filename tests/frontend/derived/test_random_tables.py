import pytest

from tests.frontend.derived.random_tables import OTHERS, play


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2))])
def test_a_dynamic_table_equals_its_query_and_its_folded_changelog(fine_database, seed):
    play(fine_database, seed)


@pytest.mark.long
@pytest.mark.parametrize("form", ["key columns", "every row"])
def test_so_does_one_whose_source_has_several_rows_at_one_time(fine_database, form):
    projections = ("SELECT * FROM r WHERE n > 1", "SELECT time, site, n FROM r")
    play(fine_database, seed=4, tables=3, given=(*projections, *OTHERS[:2]), form=form)


@pytest.mark.slow
def test_so_does_one_of_each_rarer_shape(database):
    play(database, seed=3, tables=0, given=OTHERS)
