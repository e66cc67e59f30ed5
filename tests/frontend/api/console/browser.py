"""Real Chromium on the console, driven as a person would drive it."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.cluster.harness import TIMEOUT_S
from tests.programs import program

_KEEP_TO_ITSELF = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=TIMEOUT_S * 1000)


@contextmanager
def chromium():
    path = program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_KEEP_TO_ITSELF) as browser,
    ):
        yield browser


class Console:
    """One tab, in a zone far from any that it will show. Leaving it fails if a script did."""

    def __init__(self, browser, http, **options):
        self._origin, self._faults = f"http://{http}/", []
        self.page = page = browser.new_page(timezone_id="Pacific/Marquesas", **options)
        page.set_default_timeout(TIMEOUT_S * 1000)
        page.on("pageerror", self._faults.append)
        page.on("console", self._hear)
        page.on("request", self._watch)
        page.goto(self._origin)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.close()
        assert not self._faults

    def use(self, database):
        self.page.get_by_label("Database").select_option(database)

    def set_zone(self, zone):
        self.page.get_by_label("Zone").fill(zone)
        self.page.keyboard.press("Tab")

    def open(self, name):
        self.page.get_by_role("navigation", name="Pages").get_by_text(name).click()

    @property
    def editor(self):
        return self.page.get_by_label("SQL")

    def run(self, sql, keys="Control+Enter"):
        self.editor.fill(sql)
        self.press(keys)

    def press(self, keys):
        self.page.keyboard.press(keys)
        expect(self.page.locator(".waiting")).to_have_count(0)

    def rows(self, table="Result"):
        grid = self.page.get_by_role("region", name=table, exact=True)
        return grid.evaluate(
            """grid => [...grid.querySelectorAll("tbody tr")].map(
                row => [...row.querySelectorAll("td:not(.filler)")].map(td => td.textContent))"""
        )

    def _hear(self, message):
        # A refused statement is no fault, but anything that the security policy blocks is.
        if message.type == "error" and "/sql" not in message.location["url"]:
            self._faults.append(message.text)

    def _watch(self, request):
        if not request.url.startswith(self._origin):
            self._faults.append(f"It asked for {request.url}.")
