"""Slows the guessing of passwords. Nobody is locked out: an attempt only waits for its turn."""

import ipaddress
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import FIFOCache

from kalends.errors import BusyError

FREE_FAILURES_OF_A_NAME = 3
FREE_FAILURES_OF_AN_ADDRESS = 10
MAX_PAUSE_S = 1.0
MAX_WAIT_S = 8.0
MAX_RECORDS = 10_000
FORGOTTEN_AFTER_S = 60.0

_DOUBLINGS = 3
"""The number of failures that take the pause from its least to its most."""
_TURNS_PER_PAUSE = 4
_MAX_NAME_CHARACTERS = 255
_IPV6_NETWORK_CHARACTERS = len("2001:0db8:0000:0000")

_Key = tuple[str, str | None]
"""An address, and a user's name that was tried from it. The name None counts all names together."""


@dataclass
class _Record:
    failures: int = 0
    failed_s: float = 0.0
    last_turn_s: float = 0.0


class Throttle:
    """Counts failed sign-ins by address, and by name and address, and delays later attempts.

    The delay begins at `FREE_FAILURES_OF_A_NAME` or `FREE_FAILURES_OF_AN_ADDRESS`, and doubles with
    each further failure up to `MAX_PAUSE_S`. A count is forgotten `FORGOTTEN_AFTER_S` after its
    last failure.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._records: FIFOCache[_Key, _Record] = FIFOCache(MAX_RECORDS)
        """The failures by key. When it is full, the key that failed longest ago is forgotten."""
        self._idle_from_s = float("-inf")

    @property
    def is_idle(self) -> bool:
        """True while no address is slowed."""
        return self._clock() >= self._idle_from_s

    def slows(self, address: str, name: str) -> bool:
        """Returns whether an attempt at this name, from this address, would have to wait."""
        if self.is_idle:
            return False
        with self._lock:
            return self._pause_s(address, name) > 0

    def take_turn(self, address: str, name: str) -> float:
        """Returns how many seconds this attempt must wait before it is checked.

        Attempts at one name from one address queue up, so making many at once gains little. Raises
        `BusyError` if the wait would be over `MAX_WAIT_S`.
        """
        with self._lock:
            if not (pause_s := self._pause_s(address, name)):
                return 0.0
            name_key, _ = _keys(address, name)
            now_s, record = self._clock(), self._records.get(name_key, _Record())
            turn_s = max(now_s + pause_s, record.last_turn_s + pause_s / _TURNS_PER_PAUSE)
            if turn_s > now_s + MAX_WAIT_S:
                raise too_many_attempts()
            record.last_turn_s = turn_s
            return turn_s - now_s

    def note_failure(self, address: str, name: str) -> None:
        with self._lock:
            now_s = self._clock()
            # Both are read first, since storing one may evict the other.
            records = {key: self._recent(key) for key in _keys(address, name)}
            for key, record in records.items():
                record.failures += 1
                record.failed_s = now_s
                self._records[key] = record
            if self._pause_s(address, name):
                self._idle_from_s = now_s + FORGOTTEN_AFTER_S

    def _pause_s(self, address: str, name: str) -> float:
        of_name, of_address = (self._recent(key).failures for key in _keys(address, name))
        excess = max(of_name - FREE_FAILURES_OF_A_NAME, of_address - FREE_FAILURES_OF_AN_ADDRESS)
        return 0.0 if excess < 0 else MAX_PAUSE_S / (1 << max(0, _DOUBLINGS - excess))

    def _recent(self, key: _Key) -> _Record:
        record = self._records.get(key)
        if record is None or self._clock() >= record.failed_s + FORGOTTEN_AFTER_S:
            return _Record()
        return record


def too_many_attempts() -> BusyError:
    return BusyError(
        "Too many sign-ins are waiting after wrong passwords. Try again, or use a token."
    )


def _keys(address: str, name: str) -> tuple[_Key, _Key]:
    """Returns the key of this name from this address, and the key of the address as a whole."""
    if ":" in address:  # One machine may take any IPv6 address of its network.
        parsed = ipaddress.IPv6Address(address)
        address = str(parsed.ipv4_mapped or parsed.exploded[:_IPV6_NETWORK_CHARACTERS])
    return (address, name[:_MAX_NAME_CHARACTERS]), (address, None)
