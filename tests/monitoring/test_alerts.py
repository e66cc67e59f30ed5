import subprocess
from pathlib import Path

import pytest

from tests.programs import program

DEPLOY = Path(__file__).parents[2] / "deploy" / "monitoring"


@pytest.mark.parametrize(
    "check", ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts_test.yml"]
)
def test_promtool_accepts_the_rules_and_they_fire_when_they_should(check):
    command = [program("promtool"), *check.split()]
    done = subprocess.run(command, cwd=DEPLOY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
