import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import yaml

from kalends.errors import UnauthenticatedError
from kalends_cli.addresses import Address
from tests.access.rig import basic, request
from tests.cluster.harness import Database
from tests.deploy.engine import Image, Project, instructions
from tests.programs import program

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = DEPLOY / "docker-compose.yml"


def test_compose_accepts_the_file_and_it_exposes_nothing_by_default():
    command = [program("docker-compose"), "-f", COMPOSE, "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"].values()
    roles = sorted(service["command"][0] for service in services)
    assert roles == ["confignode"] * 3 + ["datanode"] * 3 + ["frontend"] * 2
    ports = [port for service in services for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert all(port["published"] == str(port["target"]) for port in ports)
    assert "insecure" not in done.stdout.lower()
    assert int(dict(instructions(DEPLOY / "Dockerfile")[-1])["USER"]) > 0


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("Each service needs a loopback address of its own.")
    build = yaml.safe_load(COMPOSE.read_text())["services"]["frontend-1"]["build"]
    context, root = (DEPLOY / build["context"]).resolve(), tmp_path_factory.mktemp("image")
    yield Image(context, context / build["dockerfile"], root)
    shutil.rmtree(root)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_image_alone_serves_with_an_administrator(image, tmp_path):
    alone = {"environment": {"KALENDS_ADMIN_PASSWORD": "given"}, "ports": ["8086:8086"]}
    with closing(Project({"services": {"alone": alone}}, tmp_path, image)) as project:
        project.up()
        (http,) = project.published("alone")
        assert Database(http, "public", basic("admin", "given")).sql("SELECT 1") == [[1]]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_services_form_a_guarded_cluster(image, tmp_path):
    model = yaml.safe_load(COMPOSE.read_text())
    subprocess.run([shutil.copy(DEPLOY / "make-secrets", tmp_path)], check=True)
    password = (tmp_path / "secrets" / "admin_password").read_text()
    with closing(Project(model, tmp_path, image)) as project:
        project.up()
        (http, _, _), (other_http, _, pg) = map(project.published, ("frontend-1", "frontend-2"))
        with pytest.raises(UnauthenticatedError):
            Database(http).sql("SELECT 1")
        db = Database(http, "plant", basic("admin", password))
        db.sql("CREATE DATABASE plant WITH (replicas = 3)")
        db.write("meter,site=a kwh=7")
        up = db.sql("SELECT name FROM system.nodes WHERE state = 'up' ORDER BY name")
        assert up == [[name] for name in sorted(project.services)]
        assert "<title>" in request(other_http, "GET", "/").text

        sql = [
            "kalends",
            "sql",
            "SELECT kwh FROM plant.meter",
            "--format",
            "csv",
            "--user",
            "admin",
        ]
        done = project.exec("frontend-1", *sql, "--url", other_http, KALENDS_PASSWORD=password)
        assert done.stdout.split() == ["kwh", "7.0"], done.stderr
        where = Address.parse(pg)._asdict()
        with psycopg.connect(**where, dbname="plant", user="admin", password=password) as session:
            assert session.execute("SELECT kwh FROM meter").fetchall() == [(7,)]

        assert project.stop() == dict.fromkeys(project.services, 0)
        assert project.check_health("frontend-1") == 1
        assert all((project.volume(name) / "identity").exists() for name in model["volumes"])
