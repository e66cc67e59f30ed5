"""Where backups are kept: named objects in a directory, or in a bucket of an S3-compatible store.

A write that is cut short leaves no object, or one that is shorter than it should be.
"""

import os
import urllib.parse
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pyarrow import fs

from kalends.errors import SemanticError, UnavailableError
from kalends_common.files.disk import TEMPORARY_SUFFIX, Disk
from kalends_common.limits import MIB

_CHUNK_BYTES = MIB
_READ_BUFFER_BYTES = 8 * MIB
_S3_TIMEOUT_S = 60


class BackupStoreError(UnavailableError):
    """A failure of the store and not of the cluster, so that waiting for a failover is no help."""


class BackupStore(ABC):
    """A set of objects below one URI. An object's name is a relative path with slashes."""

    def __init__(self, files: fs.FileSystem, root: str, uri: str) -> None:
        self._files, self._root, self.uri = files, root.rstrip("/"), uri.rstrip("/")

    @abstractmethod
    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        """Writes an object from its chunks, and returns once the object is durable."""

    def sizes(self, folder: str, *, deep: bool = True) -> dict[str, int]:
        """Returns the size of each object in a folder, by name; with `deep`, in subfolders too."""
        selector = fs.FileSelector(self._path(folder), allow_not_found=True, recursive=deep)
        with self._reporting_errors("list", folder):
            found = self._files.get_file_info(selector)
        return {
            each.path.removeprefix(f"{self._root}/"): each.size for each in found if each.is_file
        }

    def get(self, name: str) -> Iterator[bytes]:
        """Yields an object's bytes, in chunks."""
        with (
            self._reporting_errors("read", name),
            self._files.open_input_stream(self._path(name), None, _READ_BUFFER_BYTES) as stream,
        ):
            while data := stream.read(_CHUNK_BYTES):
                yield data

    def uri_of(self, name: str) -> str:
        """Returns an object's whole URI, for a message."""
        return f"{self.uri}/{name}"

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @contextmanager
    def _reporting_errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = str(error.strerror or error).rstrip(".")
            raise BackupStoreError(
                f"Cannot {verb} {self.uri_of(name)} ({cause}). Check the URI, and your right to it."
            ) from None


class DirectoryStore(BackupStore):
    """A store in a local directory. An object appears only once it is whole and synced."""

    def __init__(self, folder: Path) -> None:
        super().__init__(fs.LocalFileSystem(), str(folder.resolve()), str(folder))
        self._disk = Disk()

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        disk, path = self._disk, Path(self._path(name))
        temporary = path.with_name(f"{path.name}.{os.getpid()}{TEMPORARY_SUFFIX}")
        with self._reporting_errors("write", name):
            disk.make_folder(path.parent)
            try:
                with closing(disk.open(temporary)) as file:
                    file.truncate(0)
                    for data in chunks:
                        file.append(data)
                    file.sync()
                disk.rename(temporary, path)
            finally:
                disk.remove(temporary)
            disk.sync_folder(path.parent)


class S3Store(BackupStore):
    """A store in an S3-compatible bucket. Its root is `BUCKET` or `BUCKET/FOLDER`."""

    def __init__(self, root: str, endpoint: str | None) -> None:
        super().__init__(_s3_file_system(endpoint), root, f"s3://{root}")

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        with (
            self._reporting_errors("write", name),
            self._files.open_output_stream(self._path(name), compression=None) as stream,
        ):
            for data in chunks:
                stream.write(data)


def open_store(uri: str, endpoint: str | None) -> BackupStore:
    """Opens the store at a path, a `file://` or an `s3://` URI, or raises `ValueError`."""
    scheme, is_uri, rest = uri.partition("://")
    if is_uri and scheme == "s3":
        parts = rest.rstrip("/").split("/")
        if "@" in rest or "?" in rest or {"", ".", ".."} & set(parts):
            raise ValueError(
                "Write s3://BUCKET/FOLDER. Credentials go in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and a store's address in --endpoint."
            )
        return S3Store("/".join(parts), endpoint or os.environ.get("AWS_ENDPOINT_URL"))
    if not uri or (is_uri and not uri.startswith("file:///")):
        raise ValueError("Give a directory, file:///DIRECTORY or s3://BUCKET/FOLDER.")
    return DirectoryStore(Path(urllib.parse.unquote(rest) if is_uri else uri))


def _s3_file_system(endpoint: str | None) -> fs.S3FileSystem:
    """Returns a client of S3 that has its credentials and its region from the environment."""
    environment = os.environ
    # Left to itself, the library asks a cloud's metadata address for a region and a role.
    uses_role = environment.setdefault("AWS_EC2_METADATA_DISABLED", "true").lower() == "false"
    if not uses_role:
        environment["AWS_EC2_METADATA_DISABLED"] = "true"
    key, secret = environment.get("AWS_ACCESS_KEY_ID"), environment.get("AWS_SECRET_ACCESS_KEY")
    if not (key and secret):
        if not uses_role:
            raise SemanticError(
                "S3 needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or, to use "
                "this machine's role, AWS_EC2_METADATA_DISABLED=false."
            )
        key = secret = None
    if endpoint and "@" in endpoint:
        raise ValueError("Leave credentials out of the endpoint. They go in the environment.")
    return fs.S3FileSystem(
        access_key=key,
        secret_key=secret,
        session_token=environment.get("AWS_SESSION_TOKEN") if key else None,
        region=environment.get("AWS_REGION")
        or environment.get("AWS_DEFAULT_REGION")
        or "us-east-1",
        endpoint_override=endpoint,
        request_timeout=_S3_TIMEOUT_S,
        # Or parts would wait in memory, without limit, for a store that is slower than the cluster.
        background_writes=False,
    )
