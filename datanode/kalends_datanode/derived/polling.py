"""PollService: tells the config leader which tables have changed since its last poll."""

from collections.abc import Callable
from contextlib import suppress

import grpc

from kalends.errors import Error
from kalends.v1.polling_pb2 import PollChangesRequest, PollChangesResponse
from kalends.v1.polling_pb2_grpc import PollServiceServicer
from kalends_common.calendar import MAX_TICKS
from kalends_datanode.storage.store import Store


class PollService(PollServiceServicer):
    """Answers the call of polling.proto, from the journals and ledgers of changed tables alone."""

    def __init__(self, store: Store, catch_up: Callable[[int], None]) -> None:
        self._store, self._catch_up = store, catch_up

    def PollChanges(
        self, request: PollChangesRequest, context: grpc.ServicerContext
    ) -> PollChangesResponse:
        self._catch_up(request.catalog_version)
        response = PollChangesResponse(clock_ms=self._store.clock())
        for region in request.regions:
            with suppress(Error):  # One region's failure must not hide the changes of the others.
                response.regions.append(self._poll(region))
        return response

    def _poll(self, asked: PollChangesRequest.Region) -> PollChangesResponse.Region:
        answer = PollChangesResponse.Region(id=asked.id)
        found = self._store.find(asked.id)
        if found is None:
            return answer
        changed = found.region.changed_since(asked.since)
        lists_changes = asked.HasField("since")
        if changed.offset < asked.since:
            changed, lists_changes = found.region.changed_since(0), False
        answer.offset = changed.offset
        for table_id, snapshot in changed.snapshots.items():
            table = found.region.catalog.tables.get(table_id)
            if table is None or table.is_hidden:
                continue
            if table.writer:
                # What a dropped query left unfinished is no work for the one that follows it.
                ledger = snapshot.ledger.of_writer(table.writer_token)
                has_share = bool(snapshot.prepared_commit_id)
                answer.is_unfinished[table_id] = ledger.is_unfinished or has_share
            boxes = snapshot.journal.boxes().since(asked.since)
            if lists_changes and (len(boxes) or snapshot.reopened_offset > asked.since):
                earliest = int(boxes.firsts.min(initial=MAX_TICKS))
                records = len(set(boxes.offsets.tolist()))
                answer.changes.add(table_id=table_id, earliest=earliest, entries=records)
        return answer
