import pytest

from tests.frontend.api.console.browser import Console, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, standalone, database):
    """A tab on the Query page, in a fresh database."""
    with Console(browser, standalone.http) as console:
        console.use(database.name)
        yield console
