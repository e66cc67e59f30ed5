"""The console in real Chromium, on a real node."""

import re

from playwright.sync_api import expect

from tests.cluster.harness import wait_for

HOUR_S = 3_600
MARCH_S = 1_709_247_600  # 2024-03-01, at midnight in Berlin
MARKUP = "<img src=x onerror=alert(1)><u>'\"&amp;"


def hourly(database, hours, sites="ab"):
    database.sql("CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh DECIMAL(12,3))")
    lines = (f"meter,site={s} kwh=1.5 {MARCH_S + h * HOUR_S}" for s in sites for h in range(hours))
    database.write("\n".join(lines), precision="s")


def time_labels(console):
    expect(console.page.locator(".plot")).not_to_be_empty()
    return console.page.locator(".plot .time").all_text_contents()


def test_a_query_gives_a_table_and_a_chart_in_the_sessions_zone(console, database):
    hourly(database, 743 + 720)
    console.set_zone("Europe/Berlin")
    console.run("SELECT site, sum(kwh) FROM meter GROUP BY(1mo), site ORDER BY time, site")
    march, april = "2024-03-01T00:00:00+01:00", "2024-04-01T00:00:00+02:00"
    assert console.rows() == [
        *([march, site, "1114.500"] for site in "ab"),
        *([april, site, "1080.000"] for site in "ab"),
    ]
    expect(console.page.locator(".plot .line")).to_have_count(2)
    legend = console.page.locator(".legend > span")
    expect(legend).to_have_text([april, "a1080.000", "b1080.000"])
    console.page.get_by_role("img", name="Time chart").press("ArrowLeft")
    expect(legend).to_have_text([march, "a1114.500", "b1114.500"])

    console.run("SELECT * FROM meter WHERE time BETWEEN '2024-03-30 23:00' AND '2024-03-31 06:00'")
    hours = [label for label in time_labels(console) if not label.endswith(":30")]
    assert hours == ["23:00", "31 Mar", "01:00", "03:00", "04:00", "05:00", "06:00"]


def test_values_are_shown_exactly(console):
    tricky = '],"rows":[null,\\"'
    values = ["9007199254740993", "12345678901234567890123456.789", "0.1", "NaN", tricky, "null"]
    console.run(
        f"""SELECT {values[0]} AS "],""rows"":[", CAST('{values[1]}' AS DECIMAL(38,3)),
        CAST(0.1 AS DOUBLE), CAST('NaN' AS DOUBLE), '{tricky}', 'null', NULL"""
    )
    assert console.rows() == [[*values, "NULL"]]


def test_markup_in_names_and_values_stays_text_on_every_page(console, database):
    page, name, text = console.page, MARKUP.replace('"', '""'), MARKUP.replace("'", "''")
    database.sql(f'CREATE TABLE "{name}" (time TIMESTAMP, site STRING TAG, "{name}" BIGINT)')
    database.sql(
        f"""INSERT INTO "{name}" VALUES ('2024-01-01', '{text}', 1), (now(), '{text}', 2)"""
    )
    database.sql(
        f'CREATE CQ "{name}" BEGIN SELECT count(*) INTO "{name}2" FROM "{name}" GROUP BY(1mo) END'
    )

    def shows(locator):
        expect(locator.first).to_contain_text(MARKUP)
        assert page.locator("main img, main u").count() == 0

    console.open("Rollups")
    shows(page.locator("h2", has_text="img"))
    page.get_by_role("link", name=f"{MARKUP}2").click()
    shows(page.locator(".choices [aria-current]", has_text=re.compile("2$")))
    page.get_by_role("link", name=MARKUP, exact=True).first.click()
    shows(page.get_by_role("heading", name=MARKUP, exact=True))
    page.get_by_role("button", name="Show the newest rows").click()
    shows(page.locator(".legend"))
    assert [row[1] for row in console.rows()] == [MARKUP, MARKUP]
    console.press("Control+Shift+Enter")
    shows(page.locator("h2", has_text="Scan of"))
    console.run(f"SELECT CAST('{text}' AS BIGINT)")
    expect(page.get_by_role("alert")).to_contain_text("<img src=x")
    assert page.locator("main img, main u").count() == 0


def test_the_rollup_page_shows_next_runs_lag_and_errors(console, database):
    hourly(database, 1)
    database.sql(
        "CREATE CQ bill BEGIN SELECT sum(kwh) AS kwh INTO monthly FROM meter GROUP BY(1mo) END"
    )
    database.sql(
        "CREATE CQ pulse RESAMPLE EVERY 1s RANGE 1h BEGIN "
        "SELECT max(CAST(site AS BIGINT)) AS n INTO seconds FROM meter GROUP BY(1s) END"
    )
    database.sql("INSERT INTO meter VALUES (now(), 'no number', 1)")
    overdue = "last_error IS NOT NULL AND next_run < now() - 1s"
    failing = f"SELECT last_error FROM system.continuous_queries WHERE {overdue}"
    ((error,),) = wait_for(lambda: database.sql(failing), "a run to fail")
    database.sql("CREATE DYNAMIC TABLE totals AS SELECT site, sum(kwh) FROM meter GROUP BY site")
    database.sql("CLOSE CQ bill UNTIL '2024-02-01'")
    console.open("Rollups")
    expect(console.page.locator("dl.facts").first).to_contain_text("Closed until2024-02-01")
    ((name, _, *upkeep),) = console.rows("Dynamic tables")
    assert [name, *upkeep[:2]] == ["totals", "incremental", "5s"]
    bill, pulse = console.rows("Continuous queries")
    ((index, next_run),) = database.sql(
        "SELECT next_index, next_run FROM system.continuous_queries WHERE name = 'bill'"
    )
    assert bill[:7] == ["bill", "scheduled", "monthly", "1mo", next_run, "0s", "0"]
    assert (pulse[5] != "0s", pulse[7]) == (True, error)
    assert console.rows("Next runs") == database.sql(
        f"SELECT execution_time, start_time, end_time FROM cq_schedule('bill', {index}, 5)"
    )
    console.open("Query")
    console.run("EXPLAIN SELECT site FROM totals UNION ALL SELECT op FROM changes('monthly')")
    for line in ("dynamic table: incremental, because", "Changes of monthly: retract"):
        expect(console.page.locator("#output pre")).to_contain_text(line)
    console.open("Cluster")
    assert console.rows("Nodes")[0][:3] == ["standalone", "standalone", "up leader"]
    assert database.name in [row[1] for row in console.rows("Regions")]


def test_the_funnel_draws_what_explain_analyze_counts(console, database):
    hourly(database, 2_000, sites="abcd")
    database.sql("FLUSH")
    query = "SELECT * FROM meter WHERE site = 'a' AND time < '2024-03-03'"
    console.run(query, "Control+Shift+Enter")
    plan = console.page.locator("#output pre").text_content()
    counted = re.findall(r"(\w[a-z ]+): ([\d,]+) read of ([\d,]*\d)", plan)
    assert console.page.locator(".funnel li").count() == len(counted) == 7
    for level, read, total in counted:
        drawn = console.page.locator(".funnel li", has_text=re.compile(f"^{level.capitalize()}"))
        expect(drawn).to_contain_text(f"{read} of {total}")
    kept, track = (console.page.locator(part).first.bounding_box() for part in (".kept", ".track"))
    assert round(kept["width"] / track["width"], 2) == 1 / 4
    assert console.rows("Datanodes")[0][0] == "standalone"


def test_a_large_result_is_drawn_a_page_at_a_time_and_keeps_its_spike(console, database):
    lines = (f"big v={1_000 if n == 31_337 else n % 2}i {n}" for n in range(60_000))
    database.write("\n".join(lines), precision="s")
    console.run("SELECT * FROM big ORDER BY time")
    expect(console.page.locator(".plot")).to_contain_text("1,000")
    heights = console.page.locator(".plot .line").evaluate("line => line.getBBox().height")
    assert heights > 150
    assert console.page.locator(".plot .line").get_attribute("d").count("L") < 1_280
    console.page.get_by_role("button", name="Last").click()
    rows = console.rows()
    assert (len(rows), rows[-1]) == (200, ["1970-01-01T16:39:59Z", "1"])


def test_the_keyboard_runs_one_statement_finds_its_error_and_stops_it(console, database):
    page = console.page
    console.run("SELECT ';';\nSELECT 1,\n  nothing; -- a comment;")
    expect(page.get_by_role("alert")).to_contain_text("SEMANTIC")
    page.get_by_role("button", name="Go there").press("Enter")
    page.keyboard.type("2 AS ")
    console.press("Control+Enter")
    assert console.rows() == [["1", "2"]]

    hourly(database, 2_000)
    console.editor.fill("SELECT sum(a.kwh * b.kwh * c.kwh) FROM meter a, meter b, meter c")
    page.keyboard.press("Control+Enter")
    running = "SELECT id FROM system.queries WHERE query LIKE 'SELECT sum(a.kwh%'"
    wait_for(lambda: database.sql(running), "the query to start")
    console.press("Escape")
    wait_for(lambda: not database.sql(running), "the query to stop")


def test_the_theme_follows_the_system_until_one_is_chosen(console):
    page, light, dark = console.page, "rgb(245, 246, 248)", "rgb(14, 17, 22)"
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Dark theme", pressed=True).press("Enter")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_the_page_may_neither_make_markup_nor_be_framed(browser, standalone):
    with browser.new_page() as page:
        policy = page.goto(f"http://{standalone.http}/").headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        attempt = "() => { try { document.body.innerHTML = '<u>' } catch (e) { return e.name } }"
        assert page.evaluate(attempt) == "TypeError"
