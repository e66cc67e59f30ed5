"""Makes the README's picture: `python -m tests.frontend.api.console.picture docs/console.png`."""

import math
import random
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.cluster.harness import Standalone
from tests.frontend.api.console.browser import Console, chromium

_MEAN_KWH = {"bakery": 9, "school": 14, "workshop": 5}
_QUERY = """\
-- The clocks change on 31 March, so that day has 23 hours.
SELECT site, sum(kwh) AS kwh, count(*) AS hours FROM meter
GROUP BY(['2024-03-31', '2024-07-01'), 1cd), site ORDER BY time, site"""


def load_readings(node):
    """A year of made-up hourly readings, in the database `billing`."""
    node.database().sql("CREATE DATABASE billing WITH (time_zone = 'Europe/Berlin')")
    billing = node.database("billing")
    billing.sql(
        "CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh DECIMAL(12,3)) "
        "WITH (shard_duration = 30d)"
    )
    noise, start = random.Random(1), int(datetime(2024, 1, 1, tzinfo=UTC).timestamp())
    lines = []
    for hour in range(366 * 24):
        season = 1 + 0.3 * math.cos(2 * math.pi * hour / (366 * 24))
        for site, mean in _MEAN_KWH.items():
            is_closed = site != "bakery" and hour // 24 % 7 >= 5
            kwh = mean * season * (0.72 if is_closed else 1) * noise.uniform(0.7, 1.3)
            lines.append(f"meter,site={site} kwh={kwh:.3f} {start + 3_600 * hour}")
    billing.write("\n".join(lines), precision="s")
    return billing


def main(path):
    with tempfile.TemporaryDirectory() as folder, Standalone(Path(folder)) as node:
        load_readings(node)
        viewport = {"width": 1100, "height": 800}
        with chromium() as browser, Console(browser, node.http, viewport=viewport) as console:
            console.use("billing")
            console.run(_QUERY)
            console.page.locator(".legend b").first.wait_for()
            console.editor.blur()
            console.page.screenshot(path=path)


if __name__ == "__main__":
    main(*sys.argv[1:])
