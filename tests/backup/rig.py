from tests.access.rig import ADMIN_PASSWORD
from tests.cluster.harness import run_kalends


def as_admin(*arguments, **environment):
    return run_kalends(*arguments, "--user=admin", KALENDS_PASSWORD=ADMIN_PASSWORD, **environment)


def next_run(db):
    return db.sql("SELECT next_run FROM system.continuous_queries WHERE name = 'seconds'")[0][0]
