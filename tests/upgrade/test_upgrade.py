import pytest

from tests.upgrade import releases
from tests.upgrade.run import upgrade


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_cluster_is_upgraded_to_calendar_days_and_no_client_notices(tmp_path):
    if not (older := releases.before_version_2()):
        pytest.skip("This checkout lacks the commit before duration encoding 2.")
    assert upgrade(tmp_path, older, "HEAD", seed=1, is_short=True, shares_packages=True) == []
