"""Metrics, traces and logs of one real cluster, which the tests of this file share."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

import kalends
from tests.cluster.harness import Cluster, wait_for
from tests.monitoring.collector import Collector
from tests.monitoring.scraping import Prometheus, Scrape, get

DEPLOY = Path(__file__).parents[2] / "deploy" / "monitoring"
DATANODES = ("datanode-1", "datanode-2")
NODES = ("confignode-1", *DATANODES, "frontend-1")
HOSTS, HOURS = 40, 50
JOIN = "SELECT sum(v) FROM cpu JOIN racks USING (host) WHERE rack = 1"


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, collector):
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("KALENDS_OTLP_ENDPOINT", collector.url)
        environment.setenv("KALENDS_LOG_LEVEL", "debug")
        folder = tmp_path_factory.mktemp("watched")
        with Cluster(folder, datanodes=2) as cluster:
            cluster.folder, db = folder, cluster.database()
            lines = (f"cpu,host=h{n} v=1i {h}" for n in range(HOSTS) for h in range(HOURS))
            db.write("\n".join(lines), precision="h")
            db.sql("CREATE TABLE racks (host STRING TAG, rack BIGINT)")
            racks = ", ".join(f"('h{n}', {n % 2})" for n in range(HOSTS))
            db.sql(f"INSERT INTO racks VALUES {racks}")
            yield cluster


def scrape(cluster, *names):
    return Scrape(*map(cluster.node, names or NODES))


def rise(cluster, action):
    """What `action` gave, and how much it added to a metric."""
    before, result, after = scrape(cluster), action(), scrape(cluster)
    return result, lambda name, **labels: after.sum(name, **labels) - before.sum(name, **labels)


def test_every_node_is_listed_with_an_address_that_says_it_is_healthy(cluster):
    nodes = json.loads((cluster.folder / "cluster.json").read_text())["nodes"]
    assert len(nodes) == len(NODES)
    for node in nodes:
        status, text = get(f"http://{node['http']}/health")
        assert (status, json.loads(text)["status"]) == (200, "pass")
    status, text = get(f"http://{cluster.node('datanode-1').http}/sql")
    assert (status, "frontend" in text) == (404, True)


def test_writes_flushes_and_merges_are_counted(cluster):
    db = cluster.database()

    def overwrite():
        for value in (1, 2):
            db.write(f"twice v={value} 1\ntwice v=0 2\ntwice v={value} 2")
            db.sql("FLUSH")
        db.sql("COMPACT")
        with pytest.raises(kalends.DataError):
            db.write("twice v=3 3\nno fields\ntwice v=")

    _, added = rise(cluster, overwrite)
    assert (added("written_rows_total"), added("writes_total", code="OK")) == (7, 3)
    assert (added("refused_lines_total"), added("overwritten_lines_total")) == (2, 2)
    assert added("upkeep_duration_seconds_count", work="flush") >= 2
    assert added("upkeep_duration_seconds_count", work="merge") >= 1
    assert added("merged_bytes_total") > 0


def test_each_statement_is_counted_once_under_its_code(cluster):
    def ask():
        for sql in ("SELECT 1", "SELEC", "SELECT CAST(host AS BIGINT) FROM cpu", "FLUSH"):
            with suppress(kalends.Error):
                cluster.database().sql(sql)

    _, added = rise(cluster, ask)
    assert [added("queries_total", code=code) for code in ("OK", "SYNTAX", "DATA")] == [2, 1, 1]
    assert added("queries_total") == added("query_duration_seconds_count") == 4
    assert added("query_duration_seconds_count", kind="select") == 2


def test_pruning_and_dynamic_filters_are_counted_as_the_query_reports_them(cluster):
    db = cluster.database()
    reply, added = rise(cluster, lambda: db.reply("SELECT * FROM cpu WHERE host LIKE 'h1_'"))
    assert added("scan_read_total", level="rows") == reply["stats"]["rows_read"] == 10 * HOURS
    assert added("scan_considered_total", level="rows") == HOSTS * HOURS

    _, added = rise(cluster, lambda: db.sql(JOIN, dynamic_filter_wait="60s"))
    assert added("filter_saved_rows_total") == HOSTS * HOURS / 2
    wait_for(lambda: scrape(cluster).sum("filter_updates_sent_total") >= 2, "the answers")
    taken = [
        scrape(cluster).sum("filter_updates_received_total", outcome=o)
        for o in ("applied", "early")
    ]
    assert sum(taken) >= 2


def test_one_querys_trace_and_log_lines_span_a_frontend_and_two_datanodes(cluster, collector):
    sql = f"{JOIN} -- traced"
    assert cluster.database().sql(sql, dynamic_filter_wait="60s") == [[HOSTS * HOURS // 2]]
    root = wait_for(lambda: collector.root_of(sql), "the root span")
    expected = {("frontend-1", "query"), ("frontend-1", "send filter update")}
    expected |= {(node, name) for node in DATANODES for name in ("scan", "filter update")}
    wait_for(
        lambda: {(span.node, span.name) for span in collector.trace(root.trace_id)} == expected,
        "every node's spans",
    )
    children = [span for span in collector.trace(root.trace_id) if span != root]
    assert (root.parent_id, {span.parent_id for span in children}) == ("", {root.id})
    assert len({span.id for span in children}) == len(children)
    for node in ("frontend-1", *DATANODES):
        lines = (cluster.folder / f"{node}.log").read_text().splitlines()
        assert any(
            json.loads(line)["query_id"] == root.trace_id for line in lines if root.id in line
        )


def test_a_failed_querys_span_has_its_code_and_no_password_leaves_the_node(cluster, collector):
    for sql in ("CREATE USER PASSWORD 'hunter2' 'hunter2'", "SELECT nothing FROM cpu"):
        with pytest.raises(kalends.Error):
            cluster.database().sql(sql)
    assert wait_for(lambda: collector.root_of(sql), "its span").error == "SEMANTIC"
    assert "hunter2" not in f"{collector.spans} {(cluster.folder / 'frontend-1.log').read_text()}"


def test_a_failing_continuous_query_shows_its_lag_and_failures_until_it_is_dropped(cluster):
    db, labels = cluster.database(), {"database": "public", "query": 'odd "name\\'}
    db.sql("CREATE TABLE live (time TIMESTAMP, text STRING)")
    db.sql("INSERT INTO live VALUES (now() - 1m, 'no number')")
    db.sql(
        'CREATE CQ "odd ""name\\" RESAMPLE EVERY 1s RANGE 1h BEGIN '
        "SELECT max(CAST(text AS BIGINT)) AS n INTO seconds FROM live GROUP BY(1s) END"
    )
    wait_for(
        lambda: scrape(cluster, "confignode-1").sum("cq_failures_total", **labels), "a failure"
    )
    assert scrape(cluster).sum("cq_lag_seconds", **labels) > 0
    db.sql('DROP CQ "odd ""name\\"')
    wait_for(lambda: scrape(cluster).sum("cq_lag_seconds", **labels) is None, "it to be forgotten")


def test_a_window_that_cannot_be_repaired_shows_as_dirty_until_it_is(cluster):
    db = cluster.database()
    db.sql("CREATE TABLE late (time TIMESTAMP, text STRING)")
    db.sql(
        "CREATE CQ late BEGIN "
        "SELECT max(CAST(text AS BIGINT)) AS n INTO months FROM late GROUP BY(1mo) END"
    )
    db.sql("REFRESH CONTINUOUS QUERY late FROM '2024-01-01' TO '2024-02-01'")

    def standing():
        now = scrape(cluster, "confignode-1")
        return now.sum("cq_dirty_windows", query="late"), now.sum("derived_table_failing")

    for text, expected in (("no number", (1, 1)), ("7", (0, 0))):
        db.sql(f"INSERT INTO late VALUES ('2024-01-15', '{text}')")
        wait_for(lambda expected=expected: standing() == expected, "the repair")
    db.sql("DROP CQ late")


def test_prometheus_scrapes_every_role_and_has_all_that_rules_and_dashboard_name(cluster, tmp_path):
    cluster.database().sql("CREATE DATABASE copied WITH (replicas = 2)")
    copied = cluster.database("copied")
    copied.write("m v=1")
    copied.sql("CREATE CQ bill BEGIN SELECT sum(v) AS v INTO monthly FROM m GROUP BY(1mo) END")
    copied.sql("CREATE DYNAMIC TABLE total FRESHNESS 5s AS SELECT sum(v) AS v FROM m")
    configuration = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    configuration["global"]["scrape_interval"] = "1s"
    configuration["rule_files"] = [str(DEPLOY / "alerts.yml")]
    targets = [cluster.node(name).http for name in NODES]
    configuration["scrape_configs"][0]["static_configs"] = [{"targets": targets}]

    panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    groups = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"]
    parts = [
        *(t for p in panels for t in p.get("targets", ())),
        *(r for g in groups for r in g["rules"]),
    ]
    expressions = [part["expr"].replace("$__rate_interval", "1m") for part in parts]
    selectors = set(
        re.findall(r"\b(?:kalends_\w+|process_\w+|up\b)(?:{.*?})?", " ".join(expressions))
    )
    assert len(selectors) > 30

    with Prometheus(tmp_path, configuration) as prometheus:
        wait_for(lambda: len(prometheus.query("up == 1")) == len(NODES), "every node's scrape")
        roles = {each["metric"]["role"] for each in prometheus.query("kalends_node_info")}
        assert roles == {"confignode", "datanode", "frontend"}
        assert [selector for selector in selectors if not prometheus.query(selector)] == []
        for expression in expressions:
            prometheus.query(expression)
    cluster.database().sql("DROP DATABASE copied")


def test_the_manual_lists_every_metric_and_no_other(cluster):
    texts = "".join(get(f"http://{cluster.node(name).http}/metrics")[1] for name in NODES)
    manual = (DEPLOY.parents[1] / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"# TYPE (kalends_\w+)", texts)) == set(
        re.findall(r"kalends_\w+", manual)
    )


def test_a_dead_datanode_shows_as_down_with_its_regions(cluster):
    def leader():
        return scrape(cluster, "confignode-1")

    wait_for(lambda: leader().sum("regions", state="unwritable") == 0, "every region")
    cluster.kill("datanode-2")
    try:
        wait_for(lambda: leader().sum("node_up", name="datanode-2") == 0, "it to be missed")
        assert leader().sum("regions", database="public", state="unwritable") > 0
    finally:
        cluster.start("datanode-2")
