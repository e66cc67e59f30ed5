import pytest

from tests.frontend.dynamic.random_tables import play


@pytest.mark.parametrize("seed", range(3))
def test_a_dynamic_table_equals_its_query_and_its_folded_changelog(fine_database, seed):
    play(fine_database, seed)
