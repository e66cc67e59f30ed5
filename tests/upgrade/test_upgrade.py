import pytest

from tests.upgrade import releases
from tests.upgrade.run import upgrade


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_cluster_is_upgraded_from_the_first_release_and_no_client_notices(tmp_path):
    older = releases.FORMAT_1
    if not releases.is_in_history(older):
        pytest.skip(f"This checkout lacks the commit {older}.")
    assert upgrade(tmp_path, older, "HEAD", seed=1, is_short=True, shares_packages=True) == []
