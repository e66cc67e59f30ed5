"""How `raft/` was recorded: `python -m tests.confignode.version_0.record NEW_FOLDER`.

The recording is frozen. If a release cannot read it, fix the release.

Its snapshot holds `flattened`, whose sender turned a month into 30 days, at occurrence 1. The log
after the snapshot advances that to 2, and creates `weekly`. Both have only fields 1 to 10.
"""

import sys
from pathlib import Path

from kalends.v1.config_state_pb2 import ConfigSnapshot
from kalends_common import rpc
from kalends_confignode.raft import Raft
from kalends_confignode.state.machine import ConfigMachine, advance_command
from kalends_confignode.state.progress import Advance
from tests.confignode.commands import Log, definition, instant
from tests.confignode.nodes import eventually

BOUNDARY = instant("2024-01-01T00:00:00+01:00")


def strip(request):
    for field, _ in request.ListFields():
        if field.number > 10:
            request.ClearField(field.name)


class Version0Machine(ConfigMachine):
    def snapshot(self):
        message = ConfigSnapshot.FromString(super().snapshot())
        for stored in message.queries:
            strip(stored.query.definition)
        return message.SerializeToString()


def create(log, name, *durations):
    body = f"SELECT sum(v) AS v INTO {name}_out FROM raw"
    made = definition(name, *durations, boundary=BOUNDARY, zone="Europe/Berlin", body=body)
    creation = log.creation(made, first_index=1)
    strip(creation.definition)
    log.apply(create_query=creation)


def record(folder):
    log = Log()
    create(log, "flattened", "30d")
    # Raft starts with two entries of its own: the members, and the opening of the term.
    snapshot_every = len(log.entries) + 2
    token = log.state.queries["public.flattened"].token
    log.apply_command(advance_command([Advance("public.flattened", token, 1, 2, BOUNDARY)]))
    create(log, "weekly", "7d", "8d", "1d")

    server, channels = rpc.Server("127.0.0.1:0"), rpc.Channels()
    peers = {"config-1": server.address}
    raft = Raft(
        "config-1",
        peers,
        folder,
        Version0Machine(),
        server,
        channels,
        on_change=lambda: None,
        snapshot_every=snapshot_every,
    )
    raft.start()
    for entry, _ in log.entries:
        raft.propose(entry)
    eventually((folder / "snapshot").exists)
    raft.stop()


if __name__ == "__main__":
    record(Path(sys.argv[1]))
