"""How the samples were recorded: `python -m tests.upgrade.format_1.record NEW_FOLDER`.

They are frozen. If a release cannot read them, fix the release.

`data.tar.gz` is the directory of a `kalends serve` that was killed, with rows in shard files and
in its logs, and with a catalog in both the Raft snapshot and the journal after it. `backup.tar.gz`
was taken just before. `answers.json` is what that release itself said, then and after more writes.
"""

import json
import shutil
import sys
import tarfile
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.cluster.harness import Standalone, wait_for
from tests.upgrade import releases
from tests.upgrade.format_1 import story

_LEAD_S = 10


def record(samples, scratch):
    release = releases.build(releases.FORMAT_1, scratch / "release", shares_packages=True)
    (scratch / "password").write_text(story.PASSWORD)
    flags = ["--admin-password-file", scratch / "password"]
    with Standalone(scratch, *flags, kalends=release.kalends) as node:
        token = _tell_the_story(node)
        recorded = {"token": token, "stored": story.settled_answers(node)}
        done = release.run(
            *("backup", scratch / "backup", "--url", node.grpc, "--user", "admin"),
            KALENDS_PASSWORD=story.PASSWORD,
        )
        assert done.returncode == 0, done.stderr
        node.kill()
        _archive(node.folder, samples / "data.tar.gz")
        _archive(scratch / "backup", samples / "backup.tar.gz")
        node.start()
        db = story.signed_in(node)
        for statement in story.LATER:
            db.sql(statement)
        recorded["later"] = story.settled_answers(node)
    (samples / "answers.json").write_text(_one_answer_a_line(recorded))


def _tell_the_story(node):
    for statement in story.TABLES:
        story.signed_in(node, "public").sql(statement)
    db = story.signed_in(node)
    for statement in story.FLUSHED:
        db.sql(statement)
    for statement in story.DERIVED:
        story.signed_in(node, user="ana", password="a second password").sql(statement)
    boundary = datetime.fromtimestamp(int(time.time()) + _LEAD_S, UTC)
    db.sql(story.CONTINUOUS.format(boundary=boundary.isoformat()))
    wait_for(lambda: db.sql("SELECT * FROM centuries"), "the first window")
    while not list(node.folder.rglob("snapshot")):
        db.sql("ALTER TABLE meter SET (ttl = 201y)")
        db.sql("ALTER TABLE meter SET (ttl = 200y)")
    for statement in story.LOGGED:
        db.sql(statement)
    for statement in story.IN_COARSE:
        story.signed_in(node, "coarse").sql(statement)
    db.write(story.LINES)
    (token,) = db.reply("CREATE TOKEN FOR ana")["rows"]
    return token[-1]


def _archive(folder, path):
    def anonymous(member):
        if member.name.endswith("cluster.json"):  # It says where the process ran, and is no data.
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name, filter=anonymous)


def _one_answer_a_line(recorded):
    return json.dumps(recorded, ensure_ascii=False).replace(' "SELECT ', '\n"SELECT ') + "\n"


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp()).resolve()
    Path(sys.argv[1]).mkdir(exist_ok=True)
    record(Path(sys.argv[1]), scratch)
    shutil.rmtree(scratch)
