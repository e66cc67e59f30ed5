"""Installs the last commit as users do, outside the checkout. It fetches packages."""

import os
import subprocess
import venv
from pathlib import Path

import pytest

from tests.cluster.harness import Standalone

ROOT = Path(__file__).parents[2]
URL = f"git+{ROOT.as_uri()}"
OLDEST_CLIENT_DEPENDENCIES = ["grpcio==1.71.0", "protobuf==5.29.0", "pyarrow==18.0.0"]
CLIENT_PROGRAM = """
import sys
from datetime import datetime

import kalends
from kalends import pieces

pieces.MAX_CELLS = 3
rows = [{"time": datetime(2024, 3, day), "site": "a", "kwh": day} for day in (1, 2, 3)]
with kalends.connect(sys.argv[1]) as db:
    db.write("meter", rows, tags=["site"])
    print(db.query("SELECT sum(kwh) AS kwh FROM meter WHERE site = $1", ["a"])["kwh"][0])
"""

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


class Environment:
    """A fresh virtual environment, whose user has a package of their own called `common`."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", with_pip=True)
        (self.site,) = folder.glob("venv/lib/python*/site-packages")
        (self.site / "common").mkdir()
        (self.site / "common" / "__init__.py").write_text("OWNER = 'user'\n")

    def run(self, program, *arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.folder / "venv" / "bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.mark.parametrize("as_wheel", [True, False], ids=["wheel", "url"])
def test_the_server_runs_its_demo_beside_a_users_package_called_common(tmp_path, as_wheel):
    environment = Environment(tmp_path)
    source = URL
    if as_wheel:
        environment.run("pip", "wheel", "--no-deps", URL)
        (source,) = tmp_path.glob("*.whl")
    environment.run("pip", "install", "-c", ROOT / "constraints.txt", source)
    assert "late" in environment.run("kalends", "demo")
    assert environment.run("python", "-c", "import common; print(common.OWNER)") == "user\n"


@pytest.mark.parametrize(
    "beside", [[], OLDEST_CLIENT_DEPENDENCIES, ["dbt-core==1.10.*"]], ids=["alone", "oldest", "dbt"]
)
def test_the_client_installs_without_the_server_and_queries_one(tmp_path, beside):
    environment = Environment(tmp_path)
    environment.run("pip", "install", f"{URL}#subdirectory=client", *beside)
    environment.run("pip", "check")
    assert [path.name for path in environment.site.glob("kalends*") if "-" not in path.name] == [
        "kalends"
    ]
    with Standalone(tmp_path) as node:
        assert environment.run("python", "-c", CLIENT_PROGRAM, node.grpc) == "6\n"
