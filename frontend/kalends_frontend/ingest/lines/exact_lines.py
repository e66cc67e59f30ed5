"""Cuts line protocol one line at a time. This defines the grammar, for its two fast twins too.

In a name or a tag's value, a backslash escapes a following space, comma or equals sign, and is
otherwise itself. In a quoted string it escapes a quote or a backslash.
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from kalends_common.caches import Memo
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines.points import (
    KINDS_BY_LAST_BYTE,
    QUOTED,
    SIGNED,
    UNSIGNED,
    FieldKey,
    FieldValues,
    Points,
    RefusedLines,
)
from kalends_frontend.ingest.lines.series_keys import SeriesKey, SeriesKeys
from kalends_frontend.ingest.values.conversion import abbreviated

_BLANK = b" \t\r"
_WORD = rb"(?:[^ ,=\n]++|(?<=\\)[ ,=])*+"
_HEAD = re.compile(rb"[ \t\r]*+((?:[^ \n]++|(?<=\\) )*+) *+")
_STRING_TEXT, _STRING_END = rb'(?:[^"\\]++|\\.)*+', rb"(?=[, ]|[ \t\r]*\n)"
_STRING = rb'"(%b)"%b' % (_STRING_TEXT, _STRING_END)
_FIELD = re.compile(rb'(%b)=(?:%b|(?!")(%b))' % (_WORD, _STRING, _WORD), re.DOTALL)
_ANY_FIELD = rb'%b=(?:"%b"%b|(?!")%b)' % (_WORD, _STRING_TEXT, _STRING_END, _WORD)
_FIELDS = re.compile(rb"(?:%b,)*+(?:%b)?" % (_ANY_FIELD, _ANY_FIELD), re.DOTALL)
_TAG_WORD = rb"(?:[^,=]++|(?<=\\)[,=])++"
_SERIES_KEY = re.compile(rb"((?:[^,]++|(?<=\\),)++)((?:,%b=%b)*+)" % (_TAG_WORD, _TAG_WORD))
_DELIMITER = re.compile(rb"(?<!\\)[,=]")
_ESCAPE = re.compile(rb"\\([ ,=])")
_MEASUREMENT_ESCAPE = re.compile(rb"\\([ ,])")
_STRING_ESCAPE = re.compile(rb'\\(["\\])')
_LONE_RETURN = re.compile(rb"\r[^ \t\r\n]")
_LONE_RETURN_CAUSE = "it has a carriage return without a newline. End lines with LF or CRLF."
_SHAPE = "Write lines like: meter,site=a kwh=1.5,ok=true 1700000000000000000"


@dataclass(frozen=True)
class Fault:
    """Why a part of a line is bad."""

    cause: str


def series_key(spelled: bytes, limits: Limits) -> SeriesKey | Fault:
    """Reads `measurement,tag=value,...`."""
    if spelled.count(b",") - spelled.count(b"\\,") > limits.max_columns:
        return _too_many("tags", limits)
    try:
        spelled.decode()
    except UnicodeDecodeError:
        return _not_utf8(spelled)
    match = _SERIES_KEY.fullmatch(spelled)
    if match is None:
        return _bad_series_key(spelled)
    measurement, tags = match.groups()
    if b"\\" in spelled:
        measurement = _MEASUREMENT_ESCAPE.sub(rb"\1", measurement)
        words = [_ESCAPE.sub(rb"\1", word) for word in _DELIMITER.split(tags)]
    else:
        words = tags.replace(b"=", b",").split(b",")
    names, values = b"\n".join([*words[1::2], b""]), b"\n".join([*words[2::2], b""])
    if b"\0" in measurement or b"\0" in names:
        return Fault("a name holds a NUL character. Take it out.")
    return SeriesKey(sys.intern(measurement.decode()), names, values)


def check_tables(count: int, limits: Limits) -> None:
    what = "The number of tables in this write"
    limits.check("max_write_tables", count, what, "Send fewer at a time")


def check_cells(count: int, limits: Limits) -> None:
    limits.check("max_write_cells", count, "This write's rows times columns", "Send fewer lines")


def field_name(spelled: bytes) -> str | Fault:
    if not spelled or b"\0" in spelled:
        return Fault(f"a field's name is empty or holds a NUL character. {_SHAPE}")
    try:
        return (_ESCAPE.sub(rb"\1", spelled) if b"\\" in spelled else spelled).decode()
    except UnicodeDecodeError:
        return _not_utf8(spelled)


@dataclass
class _Measurement:
    lines: list[int] = field(default_factory=list)
    keys: dict[SeriesKey, int] = field(default_factory=dict)
    series: list[int] = field(default_factory=list)
    times: list[bytes] = field(default_factory=list)
    fields: dict[tuple[str, int], tuple[list[int], list[bytes]]] = field(
        default_factory=lambda: defaultdict(lambda: ([], []))
    )


class ExactLines:
    """Gathers the lines that it is asked to read, which must be in ascending order."""

    def __init__(
        self, body: bytes, keys: Memo[SeriesKey | Fault], limits: Limits, refusals: RefusedLines
    ) -> None:
        """`body` ends with a newline."""
        self._body = body
        self._keys = keys
        self._limits = limits
        self._refusals = refusals
        self._measurements: dict[str, _Measurement] = defaultdict(_Measurement)

    def read(self, start: int, line: int) -> int:
        """Reads the line at `start`, with those that its strings run into. Returns their end."""
        body = self._body
        head = _HEAD.match(body, start)
        assert head is not None
        if not head[1] or head[1].startswith(b"#"):
            end = body.index(b"\n", start)
            if _LONE_RETURN.search(body, head.start(1), end):
                self._refuse(line, _LONE_RETURN_CAUSE)
            return end + 1
        # Even a bad line is followed to its end, so that its strings are never read as lines.
        position, fields = head.end(), []
        while match := _FIELD.match(body, position):
            fields.append(match)
            position = match.end()
            if body[position] != ord(","):
                break
            position += 1
            if len(fields) > self._limits.max_columns:
                position = _after_fields(body, position)
                break
        end = body.index(b"\n", position)
        rest = body[position:end].rstrip(_BLANK)
        if len(fields) > self._limits.max_columns:
            fault: Fault | None = _too_many("fields", self._limits)
        elif match is None or rest[:1] not in (b"", b" "):
            fault = _bad_fields(body[match.start() if match else position : end])
        else:
            fault = self._add(line, head[1], fields, rest.lstrip(b" "))
        if fault is not None:
            is_lone_return = _LONE_RETURN.search(body, head.start(1), end)
            self._refuse(line, _LONE_RETURN_CAUSE if is_lone_return else fault.cause)
        return end + 1

    def points(self) -> dict[str, Points]:
        return {
            name: Points(
                np.array(found.lines),
                SeriesKeys(found.keys),
                np.array(found.series),
                pa.array(found.times, pa.binary()),
                {
                    FieldKey(*key): FieldValues(np.array(lines), pa.array(texts, pa.binary()))
                    for key, (lines, texts) in found.fields.items()
                },
            )
            for name, found in self._measurements.items()
        }

    def _refuse(self, line: int, cause: str) -> None:
        self._refusals.add(1, [(line, cause)])
        if self._refusals.count > self._limits.max_malformed_lines:
            first, its_cause = self._refusals.first[0]
            remedy = f"The first is line {first}: {its_cause} Correct them"
            raise self._limits.refusal("max_malformed_lines", "The number of bad lines", remedy)

    def _add(
        self, line: int, spelled_key: bytes, fields: list[re.Match[bytes]], time: bytes
    ) -> Fault | None:
        (key,) = self._keys.each([spelled_key])
        if isinstance(key, Fault):
            return key
        if b" " in time:
            return Fault(
                f"{abbreviated(time)} follows the fields, where only a time may. "
                "Separate fields by commas alone, and put text in double quotes."
            )
        cells = []
        for match in fields:
            spelled_name, quoted, bare = match.groups()
            name = field_name(spelled_name)
            if isinstance(name, Fault):
                return name
            if quoted is not None:
                cells.append((name, QUOTED, _STRING_ESCAPE.sub(rb"\1", quoted)))
                continue
            if match is fields[-1] and not time:
                bare = bare.rstrip(_BLANK)
            if not bare:
                return Fault(
                    f"the field {abbreviated(name)} has no value. Give one or leave it out."
                )
            kind = KINDS_BY_LAST_BYTE[bare[-1]]
            cells.append((name, kind, bare[:-1] if kind in (SIGNED, UNSIGNED) else bare))
        found = self._measurements[key.measurement]
        check_tables(len(self._measurements), self._limits)
        found.lines.append(line)
        found.series.append(found.keys.setdefault(key, len(found.keys)))
        found.times.append(time)
        for name, kind, text in cells:
            lines, texts = found.fields[name, kind]
            lines.append(line)
            texts.append(text)
        return None


def _after_fields(body: bytes, start: int) -> int:
    """The end of the fields from `start` on, found without keeping any of them."""
    match = _FIELDS.match(body, start)
    assert match is not None
    return match.end()


def _too_many(things: str, limits: Limits) -> Fault:
    what = f"the number of its {things}"
    return Fault(limits.refusal("max_columns", what, "Split the table").message)


def _not_utf8(text: bytes) -> Fault:
    return Fault(f"{abbreviated(text)} is not UTF-8. Save the text as UTF-8.")


def _bad_series_key(spelled: bytes) -> Fault:
    good = _SERIES_KEY.match(spelled)
    if good is None:
        return Fault(f"the table's name is empty. {_SHAPE}")
    start = spelled.rindex(b",", 0, good.end() + 1) + 1
    return Fault(
        f"the tag {abbreviated(spelled[start:].partition(b',')[0])} is not name=value. Leave out "
        "a tag that has no value, and put a backslash before a space, comma or equals sign in one."
    )


def _bad_fields(text: bytes) -> Fault:
    text = text.rstrip(_BLANK)
    if not text:
        return Fault(f"it ends where a field should be. {_SHAPE}")
    if text.partition(b"=")[2].startswith(b'"'):
        return Fault(
            f"the string in {abbreviated(text)} is not closed before a comma, a space or the "
            "line's end. Put a backslash before a quote within it."
        )
    return Fault(f"{abbreviated(text)} is not a field, which is name=value. {_SHAPE}")
