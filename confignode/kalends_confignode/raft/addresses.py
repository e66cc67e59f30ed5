"""Where members are. The log says who they are; the peers given at start say where they moved."""

from kalends_confignode.raft.messages import Members


class Addresses:
    def __init__(self, peers: Members, stored: Members) -> None:
        self._peers = dict(peers)
        self._stored = stored

    def note(self, stored: Members) -> None:
        """An address that the log gains from now on is newer than the peers are."""
        if self._stored:
            for name, _ in stored.items() - self._stored.items():
                self._peers.pop(name, None)
        self._stored = stored

    def of(self, name: str) -> str:
        """Empty if it is not known."""
        return self._peers.get(name) or self._stored.get(name, "")

    def members(self) -> Members:
        return {name: self.of(name) for name in self._stored}
