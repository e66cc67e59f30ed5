"""Reads a file as blocks of text, whatever its compression, encoding or line ends."""

import codecs
import gzip
import io
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kalends.errors import DataError, LimitError
from kalends_common.limits import MIB

BLOCK_CHARACTERS = 4 * MIB
MAX_LINE_CHARACTERS = 16 * MIB

_GZIP_MAGIC = b"\x1f\x8b"
_PARQUET_MAGIC = b"PAR1\x15"
_START_BYTES = 4_096
_LEGACY = "windows-1252"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x28\xb5\x2f\xfd": "compressed by zstd",
    b"\xfd7zXZ\0": "compressed by xz",
}
_UNDECODED = re.compile("[\0\ud800-\udfff]")
_WIDE_CHARACTER = re.compile("[\x80-\udc7f\udd00-\U0010ffff]")


class TextBlock(NamedTuple):
    """Some consecutive lines of a file, and the number of the first."""

    first_line: int
    text: str
    """The whole lines, each of which ends in a line feed."""


class InputFile:
    """The file to import, which can be read more than once even if it came through a pipe."""

    def __init__(self, path: Path, scratch: Path, encoding: str | None = None) -> None:
        """The path `-` is standard input, which is copied into `scratch`, as is any other pipe."""
        self.path, self.name = path, path.name
        if str(path) == "-" or not path.is_file():
            self.path = scratch / "input"
            given = sys.stdin.buffer if str(path) == "-" else path.open("rb")
            with given, self.path.open("wb") as copy:
                shutil.copyfileobj(given, copy)
        self.size_bytes = self.path.stat().st_size
        with self._open() as (_, stream):
            start = stream.read(_START_BYTES)
            self.is_parquet = start.startswith(_PARQUET_MAGIC)
            if self.is_parquet and isinstance(stream, gzip.GzipFile):
                self.path = scratch / "inflated"
                with self.path.open("wb") as copy:
                    copy.write(start)
                    shutil.copyfileobj(stream, copy)
        if not encoding:
            _refuse_other_formats(start)
        self._encoding = encoding or _detect_utf16(start)
        self._is_legacy: bool | None = False if self._encoding else None
        """Whether the file is in Windows-1252; None until a character tells that from UTF-8."""

    @property
    def notes(self) -> Iterator[str]:
        """What the summary says about how the file was read."""
        if self._is_legacy:
            yield "The file is not UTF-8, and was read as Windows-1252; --encoding sets another."

    def first_block(self) -> TextBlock:
        return next(self.blocks(), TextBlock(1, ""))

    def blocks(
        self, on_progress: Callable[[int], None] = lambda _: None, *, keep_returns: bool = False
    ) -> Iterator[TextBlock]:
        """Yields the file's text from its start, and tells `on_progress` how many bytes are read.

        CR and CRLF become LF, unless `keep_returns` is set.
        """
        newline = "\n" if keep_returns else None
        with self._open() as (file, stream):
            reader = io.TextIOWrapper(stream, self._encoding or "utf-8", "surrogateescape", newline)
            line, quotes = 1, 0
            while text := reader.read(BLOCK_CHARACTERS):
                rest = reader.readline(MAX_LINE_CHARACTERS)
                if len(rest) == MAX_LINE_CHARACTERS:
                    line += text.count("\n")
                    raise LimitError(
                        f"Line {line} is longer than {MAX_LINE_CHARACTERS:,} characters. "
                        "Check that the file is CSV or line protocol."
                    )
                text = self._decoded(text + rest)
                if line == 1:
                    text = text.removeprefix("\ufeff")
                block = TextBlock(line, text if text.endswith("\n") else text + "\n")
                _check_decoded(block, begins_quoted=quotes % 2 == 1)
                quotes += text.count('"')
                yield block
                line += block.text.count("\n")
                on_progress(file.tell())

    def _decoded(self, text: str) -> str:
        if self._is_legacy is None and not text.isascii():
            self._is_legacy = not _WIDE_CHARACTER.search(text)
        if self._is_legacy:
            return text.encode(errors="surrogateescape").decode(_LEGACY, "surrogateescape")
        return text

    @contextmanager
    def _open(self) -> Iterator[tuple[io.BufferedReader, io.BufferedReader | gzip.GzipFile]]:
        """Gives the file as it is on disk, and a stream of its bytes with any gzip undone."""
        with self.path.open("rb") as file:
            try:
                is_gzip = file.peek(2).startswith(_GZIP_MAGIC)
                yield file, gzip.GzipFile(fileobj=file) if is_gzip else file
            except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
                raise DataError(
                    f"The file is damaged or cut short ({error}). Get another copy."
                ) from None


def _refuse_other_formats(start: bytes) -> None:
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise DataError(
                f"The file is {what}. Give CSV, line protocol or Parquet, or gzip of one."
            )


def _detect_utf16(start: bytes) -> str | None:
    """Tells UTF-16 by its byte order mark, or by the zero beside each of its first characters."""
    if start.startswith(codecs.BOM_UTF16_LE) or re.match(rb"(?:[^\0]\0){2}", start):
        return "utf-16-le"
    if start.startswith(codecs.BOM_UTF16_BE) or re.match(rb"(?:\0[^\0]){2}", start):
        return "utf-16-be"
    return None


def _check_decoded(block: TextBlock, *, begins_quoted: bool) -> None:
    """Raises `DataError` if the block has bytes that could not be decoded, or a NUL outside quotes.

    A quoted string may hold a NUL. `begins_quoted` says that the block starts inside one.
    """
    text = block.text
    if "\0" in text:
        parts = text.split('"')
        inside = slice(0 if begins_quoted else 1, None, 2)
        parts[inside] = [part.replace("\0", " ") for part in parts[inside]]
        text = '"'.join(parts)
    if ("\0" in text or not text.isascii()) and (found := _UNDECODED.search(text)):
        line = block.first_line + text.count("\n", 0, found.start())
        raise DataError(
            f"Line {line} holds bytes that are not text: a NUL, or another encoding than the rest. "
            "Save the file as UTF-8, or name its encoding in --encoding."
        )
