"""Against SeaweedFS, on loopback."""

import json
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from pyarrow import fs

from kalends_cli.local import ports
from tests.access.rig import basic
from tests.backup.rig import as_admin
from tests.cluster.harness import Database, Standalone, run_kalends, wait_for
from tests.programs import program

KEYS = {"AWS_ACCESS_KEY_ID": "kalends", "AWS_SECRET_ACCESS_KEY": "a secret of this test"}


@pytest.fixture
def endpoint(tmp_path):
    key, secret = KEYS.values()
    credentials = [{"accessKey": key, "secretKey": secret}]
    identity = {"name": key, "credentials": credentials, "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as held:
        # A socket's path must be short.
        sockets = held.enter_context(tempfile.TemporaryDirectory())
        flags = {
            f"{server}.{kind}": ports.claim(held).rpartition(":")[2]
            for server in ("master", "volume", "filer", "s3")
            for kind in ("port", "port.grpc")
        } | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": tmp_path,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": f"{sockets}/filer",
            "s3": "true",
            "s3.config": tmp_path / "s3.json",
            "s3.localSocket": f"{sockets}/s3",
            "s3.port.iceberg": 0,
        }
        for server in ("master", "volume", "filer", "s3"):  # No flag moves these.
            left = Path(f"/tmp/seaweedfs-{server}-grpc-{flags[f'{server}.port.grpc']}.sock")
            held.callback(left.unlink, missing_ok=True)
        command = [program("weed"), "server", *(f"-{k}={v}" for k, v in flags.items())]
        log = held.enter_context((tmp_path / "weed.log").open("wb"))
        weed = held.enter_context(subprocess.Popen(command, stdout=log, stderr=log, cwd=tmp_path))
        held.callback(weed.kill)
        url = f"http://127.0.0.1:{flags['s3.port']}"

        def is_serving():
            assert weed.poll() is None, (tmp_path / "weed.log").read_text()[-4_000:]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with suppress(OSError), opener.open(f"{url}/status", timeout=5):
                return True

        wait_for(is_serving, "SeaweedFS")
        fs.S3FileSystem(
            access_key=key,
            secret_key=secret,
            region="us-east-1",
            endpoint_override=url,
            allow_bucket_creation=True,
        ).create_dir("vault")
        yield url


def test_the_newest_backup_in_a_bucket_is_restored_and_the_new_password_stays(
    source, endpoint, tmp_path
):
    where = ("s3://vault/nightly", "--endpoint", endpoint)
    first = as_admin("backup", *where, "--url", source.http, **KEYS)
    assert "reused 0." in first.stdout, first.stderr
    source.admin.write("marks n=1i")
    second = as_admin("backup", *where, "--url", source.http, **KEYS)
    assert ("000002-" in second.stdout, "reused 0." in second.stdout) == (True, False)

    wrong = run_kalends("restore", *where, **KEYS | {"AWS_SECRET_ACCESS_KEY": "another"})
    assert "Cannot list s3://vault/nightly/backups" in wrong.stderr

    with Standalone(tmp_path) as node:
        node.database().sql("CREATE USER admin PASSWORD 'new'")
        signed = ("--url", node.grpc, "--user", "admin")
        done = run_kalends("restore", *where, *signed, KALENDS_PASSWORD="new", **KEYS)
        assert "Restored the backup 000002-" in done.stdout, done.stderr
        db = Database(node.http, authorization=basic("admin", "new"))
        for query in ("SELECT * FROM marks", "SELECT * FROM meter ORDER BY time"):
            assert db.sql(query) == source.admin.sql(query)
