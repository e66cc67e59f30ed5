from collections import Counter

import pytest

from tests.sql.derived_model import server
from tests.sql.derived_model.model import Model
from tests.sql.derived_model.narrowed_rules import RULES


@pytest.mark.slow
def test_random_derived_tables_and_their_histories_equal_their_plain_select():
    with server.running() as node:
        Model(node, 0, Counter()).play()


def test_each_narrowing_still_fits_the_rule_that_it_edits():
    for rule in RULES.values():
        rule.edited()
