"""The blocks of the manual that are not run, each by a part of its text, with the reason."""

GRAMMAR = "It is grammar."
DRAWING = "It is a drawing, or part of an output."
FOREIGN = "It is for another product."
NODES = "It starts nodes, as tests/cli does on free ports."
CONTAINERS = "tests/deploy stands in for a container engine."
LONG = "It builds, measures or soaks."
ENDLESS = "It needs a terminal or never ends. tests/cli runs the command."

NOT_RUN = {
    "README.md": {"kalends serve": NODES},
    "access.md": {"kalends serve": NODES, "kalends frontend": NODES},
    "architecture.md": {"clients ──": DRAWING},
    "backup.md": {
        "kalends restore": "It needs a second cluster, as in tests/backup.",
        "s3://vault": "It needs a store, as in tests/backup/test_s3.py.",
        "<URI>/": DRAWING,
    },
    "benchmarks.md": {"make bench": LONG},
    "trials.md": {"make bench": LONG},
    "command.md": {
        "kalends serve": NODES,
        "kalends cluster up": NODES,
        "kalends datanode": NODES,
        "--name d ": NODES,
        "REMOVE NODE": "It needs a group of config nodes, as in tests/cluster/test_membership.py.",
        '{"nodes"': DRAWING,
        "LIMITS_AT_DEFAULTS": LONG,
        "$ kalends shell": ENDLESS,
        "kalends tail": ENDLESS,
    },
    "continuous-queries.md": {
        "[IF NOT EXISTS]": GRAMMAR,
        "tests.confignode.simulation": LONG,
        "tests.sql.derived_model": LONG,
    },
    "deploy.md": {"docker compose up": CONTAINERS, "docker build": CONTAINERS},
    "dynamic-filters.md": {"builds filter 1": DRAWING},
    "from-influxdb.md": {"influx_inspect": FOREIGN, "RETENTION POLICY": FOREIGN},
    "from-iotdb.md": {"export-data.sh": FOREIGN, "INTO root.": FOREIGN},
    "import.md": {"make bench": LONG},
    "interfaces.md": {"partial write:": DRAWING},
    "operations.md": {
        "kalends cluster stop": NODES,
        "kalends cluster upgrade": NODES,
        "tests.upgrade.run": LONG,
        "tests.faults.run": LONG,
    },
    "postgresql.md": {
        "$__timeGroupAlias": "Grafana expands its macros, as does tests/frontend/api/postgres.",
        "date_bin(1mo": "Grafana expands its macros, as does tests/frontend/api/postgres.",
    },
    "raft.md": {"KALRAFTJ": DRAWING, "KALENDS_RAFT_SEEDS": LONG},
    "replication.md": {"replication.simulation": LONG},
    "sql.md": {
        "CREATE DATABASE [": GRAMMAR,
        "INSERT INTO name": GRAMMAR,
        "SELECT [DISTINCT]": GRAMMAR,
    },
    "storage.md": {"manifest": DRAWING},
    "tutorial.md": {"kalends serve": NODES},
}
