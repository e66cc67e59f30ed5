"""One client request that writes or deletes, however many tables, regions and tries that takes."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from kalends.errors import Error, OutcomeUnknownError
from kalends_common.writes.fingerprint import Fingerprint


class Submission:
    def __init__(self, request_id: str | None, fingerprint: Fingerprint) -> None:
        self.id = request_id or uuid.uuid4().hex
        self.fingerprint = fingerprint
        self.maybe_stored = False
        """Some region may have taken its share."""
        self.oldest_kept: dict[int, int] = {}
        """By table id, what a datanode that refused expired rows would take."""

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Once any row may be stored, a failure of any kind gives the id to retry under."""
        try:
            yield
        except Error as error:
            if not self.maybe_stored:
                raise
            raise OutcomeUnknownError(
                f"{error.message} Some regions may have taken their rows: send it again with "
                f"request_id = {self.id}."
            ) from None
