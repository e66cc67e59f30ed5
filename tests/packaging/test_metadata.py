"""The two distributions name only what is ours, and the client asks for no more than it needs."""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
SERVER = tomllib.loads((ROOT / "pyproject.toml").read_text())
CLIENT = tomllib.loads((ROOT / "client" / "pyproject.toml").read_text())


def test_every_installed_name_starts_with_kalends():
    packages = SERVER["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    names = [Path(package).name for package in packages] + list(SERVER["project"]["scripts"])
    assert [name for name in names if not name.startswith("kalends")] == []


def test_the_client_has_the_servers_version():
    assert CLIENT["project"]["version"] == SERVER["project"]["version"]


def test_the_client_depends_on_grpc_protobuf_and_arrow_alone():
    names = {re.match(r"[\w-]+", each)[0] for each in CLIENT["project"]["dependencies"]}
    assert names == {"grpcio", "protobuf", "pyarrow"}


def test_the_client_imports_nothing_but_its_dependencies():
    imported = {
        name
        for path in (ROOT / "client" / "kalends").glob("*.py")
        for name in re.findall(r"^\s*(?:from|import) (\w+)", path.read_text(), re.MULTILINE)
    }
    assert imported - sys.stdlib_module_names == {"grpc", "kalends", "pyarrow"}
