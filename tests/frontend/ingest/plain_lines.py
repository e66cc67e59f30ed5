"""The plain twin of the line-protocol kernel: it cuts one line at a time, by regular expressions.

It shares no code with the parser but the wording of limits and the shortening of quoted text.
"""

import codecs
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from kalends_common.limits import Limits
from kalends_frontend.ingest.values.conversion import abbreviated

_TYPES = {ord("i"): "BIGINT", ord("u"): "UBIGINT"} | dict.fromkeys(b"tTfFeE", "BOOLEAN")
_TRUTHS = dict.fromkeys([b"t", b"T", b"true", b"True", b"TRUE"], True)
_TRUTHS |= dict.fromkeys([b"f", b"F", b"false", b"False", b"FALSE"], False)
_DOUBLE = re.compile(rb"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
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


class Line(NamedTuple):
    """A good line. Tags and fields are sorted by name, and then by type, and else as written."""

    measurement: str
    tags: list[tuple[str, str]]
    fields: list[tuple[str, str, bytes]]
    """Each field's name, type and text."""
    time: bytes


def cut(body: bytes, limits: Limits) -> tuple[dict[int, Line], list[tuple[int, str]]]:
    """Returns the good lines by number, and the number and cause of each bad one."""
    body = body.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n") + b"\n"
    good, bad, start, number = {}, [], 0, 1
    while start < len(body):
        found, end = _read(body, start, limits)
        if isinstance(found, Fault):
            bad.append((number, found.cause))
        elif found:
            good[number] = found
        start, number = end, number + body.count(b"\n", start, end)
    return good, bad


def value_of(text: bytes, type_name: str) -> object:
    """Returns the value that a text stands for, or None if it is not one of that type."""
    if type_name == "DOUBLE":
        is_finite = _DOUBLE.fullmatch(text) and math.isfinite(float(text))
        return float(text) if is_finite else None
    if type_name == "BOOLEAN":
        return _TRUTHS.get(text)
    if type_name == "STRING":
        return text.decode() if text.decode(errors="ignore").encode() == text else None
    if not (match := re.fullmatch(rb"(-?)0*([0-9]{1,20})", text)):
        return None
    value, least = int(match[1] + match[2]), -(2**63) if type_name == "BIGINT" else 0
    return value if least <= value < least + 2**64 else None


def _series_key(spelled: bytes, limits: Limits) -> tuple[str, list[tuple[str, str]]] | Fault:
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
    names, values = ([word.decode() for word in words[first::2]] for first in (1, 2))
    if b"\0" in measurement or "\0" in "".join(names):
        return Fault("a name holds a NUL character. Take it out.")
    return measurement.decode(), sorted(zip(names, values, strict=True), key=lambda tag: tag[0])


def _field_name(spelled: bytes) -> str | Fault:
    if not spelled or b"\0" in spelled:
        return Fault(f"a field's name is empty or holds a NUL character. {_SHAPE}")
    try:
        return (_ESCAPE.sub(rb"\1", spelled) if b"\\" in spelled else spelled).decode()
    except UnicodeDecodeError:
        return _not_utf8(spelled)


def _read(body: bytes, start: int, limits: Limits) -> tuple[Line | Fault | None, int]:
    """Reads the line at `start`, with those that its strings run into. Returns their end too."""
    head = _HEAD.match(body, start)
    if not head[1] or head[1].startswith(b"#"):
        end = body.index(b"\n", start)
        is_lone_return = _LONE_RETURN.search(body, head.start(1), end)
        return Fault(_LONE_RETURN_CAUSE) if is_lone_return else None, end + 1
    position, fields = head.end(), []
    while match := _FIELD.match(body, position):
        fields.append(match)
        position = match.end()
        if body[position] != ord(","):
            break
        position += 1
        if len(fields) > limits.max_columns:
            position = _FIELDS.match(body, position).end()
            break
    end = body.index(b"\n", position)
    rest = body[position:end].rstrip(_BLANK)
    if len(fields) > limits.max_columns:
        found = _too_many("fields", limits)
    elif match is None or rest[:1] not in (b"", b" "):
        found = _bad_fields(body[match.start() if match else position : end])
    else:
        found = _line(head[1], fields, rest.lstrip(b" "), limits)
    if isinstance(found, Fault) and _LONE_RETURN.search(body, head.start(1), end):
        found = Fault(_LONE_RETURN_CAUSE)
    return found, end + 1


def _line(
    spelled_key: bytes, fields: list[re.Match[bytes]], time: bytes, limits: Limits
) -> Line | Fault:
    key = _series_key(spelled_key, limits)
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
        name = _field_name(spelled_name)
        if isinstance(name, Fault):
            return name
        if quoted is not None:
            cells.append((name, "STRING", _STRING_ESCAPE.sub(rb"\1", quoted)))
            continue
        if match is fields[-1] and not time:
            bare = bare.rstrip(_BLANK)
        if not bare:
            return Fault(f"the field {abbreviated(name)} has no value. Give one or leave it out.")
        type_name = _TYPES.get(bare[-1], "DOUBLE")
        cells.append((name, type_name, bare[:-1] if "INT" in type_name else bare))
    return Line(*key, sorted(cells, key=lambda cell: cell[:2]), time)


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
