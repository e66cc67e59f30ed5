"""Has the kernel cut a request into points, and puts into words why each bad line is bad.

`kalends_common.kernels.lines` defines the grammar.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from kalends.errors import DataError, LimitError
from kalends_common.columnar.arrays import wrapped
from kalends_common.kernels import lines
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines.points import (
    MAX_REPORTED_LINES,
    NO_VALUES,
    FieldKey,
    Points,
    RefusedLines,
    Values,
)
from kalends_frontend.ingest.values.conversion import abbreviated

_NUMBER_TYPES = {
    lines.FLOAT: np.float64,
    lines.SIGNED: np.int64,
    lines.UNSIGNED: np.uint64,
    lines.TIME: np.int64,
}
_ESCAPE = re.compile(rb"\\([ ,=])")
_MEASUREMENT_ESCAPE = re.compile(rb"\\([ ,])")
_SHAPE = "Write lines like: meter,site=a kwh=1.5,ok=true 1700000000000000000"


def parse(body: bytes, limits: Limits) -> tuple[dict[str, Points], RefusedLines]:
    """Returns the well-formed lines by measurement, in the order written, and the malformed ones.

    Raises `LimitError` if there are too many measurements, cells or malformed lines.
    """
    cut = lines.CutLines(
        _as_lines(body),
        max_columns=limits.max_columns,
        max_faults=limits.max_malformed_lines,
        max_measurements=limits.max_write_tables,
        max_cells=limits.max_write_cells,
    )
    first = [(fault.line, _cause(fault, limits)) for fault in cut.faults(MAX_REPORTED_LINES)]
    if cut.fault_count > limits.max_malformed_lines:
        line, cause = first[0]
        remedy = f"The first is line {line}: {cause} Correct them"
        raise limits.refusal("max_malformed_lines", "The number of bad lines", remedy)
    what = "The number of tables in this write"
    limits.check("max_write_tables", cut.measurement_count, what, "Send fewer at a time")
    check_cells(cut.most_cells, limits)

    columns: dict[int, list[lines.Column]] = defaultdict(list)
    for column in cut.columns():
        columns[column.measurement].append(column)
    points = {
        _unescaped(each.spelled_name, _MEASUREMENT_ESCAPE): _points(cut, each, columns[each.number])
        for each in sorted(cut.measurements(), key=lambda each: each.lines[0])
    }
    return points, RefusedLines(cut.fault_count, first)


def check_cells(count: int, limits: Limits) -> None:
    limits.check("max_write_cells", count, "This write's rows times columns", "Send fewer lines")


def _as_lines(body: bytes) -> bytes:
    """Returns the body with no byte-order mark, and with a newline at its end."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError("The line protocol is in UTF-16. Save it as UTF-8.")
    if len(body) >= lines.MAX_BODY_BYTES:
        raise LimitError("One write of line protocol must be under 2 GiB. Send less at a time.")
    body = body.removeprefix(codecs.BOM_UTF8)
    return body if body.endswith(b"\n") else body + b"\n"


def _points(
    cut: lines.CutLines, measurement: lines.Measurement, columns: Sequence[lines.Column]
) -> Points:
    counting = np.arange(len(measurement.lines))
    times, tags, fields = NO_VALUES, {}, {}
    for column in columns:
        positions = counting[: column.size] if column.is_dense else cut.positions(column.number)
        numbers = None
        if column.numbers is not None:
            numbers = wrapped(column.numbers.view(_NUMBER_TYPES[column.kind]))
        values = Values(
            positions,
            partial(_texts, cut, column),
            numbers,
            is_dense=column.is_dense,
            is_short=numbers is not None and column.is_short,
        )
        if column.kind == lines.TIME:
            times = values
        elif column.kind == lines.TAGGED:
            tags[_unescaped(column.spelled_name)] = values
        else:
            fields[FieldKey(_unescaped(column.spelled_name), column.kind)] = values
    count = measurement.series_count
    are_alike = measurement.has_ordered_tags and all(len(tag) == count for tag in tags.values())
    return Points(measurement.lines, measurement.series, count, are_alike, tags, times, fields)


def _texts(cut: lines.CutLines, column: lines.Column) -> pa.BinaryArray:
    buffers = map(pa.py_buffer, cut.texts(column.number))
    return pa.Array.from_buffers(pa.binary(), column.size, [None, *buffers], 0)


def _unescaped(name: bytes, escape: re.Pattern[bytes] = _ESCAPE) -> str:
    return (escape.sub(rb"\1", name) if b"\\" in name else name).decode()


def _cause(fault: lines.Fault, limits: Limits) -> str:
    """Returns the sentence that says what is wrong with a line, and how to put it right."""
    text = fault.text
    match fault.cause:
        case "lone return":
            return "it has a carriage return without a newline. End lines with LF or CRLF."
        case "too many tags" | "too many fields":
            what = f"the number of its {fault.cause.removeprefix('too many ')}"
            return limits.refusal("max_columns", what, "Split the table").message
        case "not UTF-8":
            return f"{abbreviated(text)} is not UTF-8. Save the text as UTF-8."
        case "no measurement":
            return f"the table's name is empty. {_SHAPE}"
        case "bad tag":
            return (
                f"the tag {abbreviated(text.partition(b',')[0])} is not name=value. Leave out a "
                "tag that has no value, and put a backslash before a space, comma or equals sign "
                "in one."
            )
        case "NUL in series key":
            return "a name holds a NUL character. Take it out."
        case "bad field":
            return _why_not_a_field(text.rstrip(b" \t\r"))
        case "bad field name":
            return f"a field's name is empty or holds a NUL character. {_SHAPE}"
        case "no value":
            name = abbreviated(_unescaped(text))
            return f"the field {name} has no value. Give one or leave it out."
        case "bad time":
            return (
                f"{abbreviated(text)} follows the fields, where only a time may. "
                "Separate fields by commas alone, and put text in double quotes."
            )
    raise AssertionError(f"The kernel gave the unknown cause {fault.cause!r}.")


def _why_not_a_field(text: bytes) -> str:
    if not text:
        return f"it ends where a field should be. {_SHAPE}"
    if text.partition(b"=")[2].startswith(b'"'):
        return (
            f"the string in {abbreviated(text)} is not closed before a comma, a space or the "
            "line's end. Put a backslash before a quote within it."
        )
    return f"{abbreviated(text)} is not a field, which is name=value. {_SHAPE}"
