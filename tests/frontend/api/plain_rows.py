"""The plain twin of `kalends_common.kernels.row_text`: each format, one value at a time."""

import json
import math
import re
import struct
from decimal import Decimal

from kalends_common.calendar import Calendar, Precision
from kalends_common.catalog.types import Kind

NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def double(value, plain_exponents, whole_suffix):
    """Python's shortest digits, with an exponent unless that is among `plain_exponents`."""
    if not math.isfinite(value):
        return NOT_FINITE[repr(value)]
    digits = Decimal(repr(value)).normalize()
    if digits.adjusted() not in plain_exponents:
        return f"{digits:e}"
    return f"{digits:f}" if value % 1 else f"{digits:f}{whole_suffix}"


def text(value, type_, calendar):
    match type_.kind:
        case Kind.BOOLEAN:
            return "true" if value else "false"
        case Kind.DOUBLE:
            return double(value, range(-5, 16), ".0")
        case Kind.DECIMAL:
            return f"{value:f}"
        case Kind.TIMESTAMP:
            return calendar.format(value)
    return str(value)


def in_json(value, type_, calendar):
    if value is None:
        return "null"
    is_string = type_.kind in (Kind.STRING, Kind.TIMESTAMP, Kind.DECIMAL)
    if is_string or (type_.kind is Kind.DOUBLE and not math.isfinite(value)):
        return json.dumps(text(value, type_, calendar), ensure_ascii=False)
    return text(value, type_, calendar)


def postgres_text(value, type_, calendar):
    match type_.kind:
        case Kind.BOOLEAN:
            return b"t" if value else b"f"
        case Kind.DOUBLE:
            return double(value, range(-6, 10), "").encode()
        case Kind.TIMESTAMP:
            return postgres_timestamp(value, calendar).encode()
    return text(value, type_, calendar).encode()


def postgres_timestamp(ticks, calendar):
    rfc_3339 = Calendar(calendar.zone, Precision.US).format(micros(ticks, calendar))
    year, rest = re.fullmatch(r"(.\d+)(-.*)", rfc_3339).groups()
    rest = re.sub(r"([+-]\d\d):00$", r"\1", rest.replace("T", " ").replace("Z", "+00"))
    return f"{int(year):04}{rest}" if int(year) > 0 else f"{1 - int(year):04}{rest} BC"


def postgres_binary(value, type_, calendar):
    match type_.kind:
        case Kind.BOOLEAN:
            return struct.pack("!?", value)
        case Kind.BIGINT:
            return struct.pack("!q", value)
        case Kind.DOUBLE:
            return struct.pack("!d", value)
        case Kind.TIMESTAMP:
            return struct.pack("!q", micros(value, calendar) - 946_684_800 * 10**6)
        case Kind.DECIMAL | Kind.UBIGINT:
            return numeric(text(value, type_, calendar))
    return value.encode()


def micros(ticks, calendar):
    return ticks * 10**6 // calendar.precision.ticks_per_second


def numeric(spelled):
    whole, _, fraction = spelled.lstrip("-").partition(".")
    digits = "0" * (-len(whole) % 4) + whole + fraction + "0" * (-len(fraction) % 4)
    groups = [int(digits[at : at + 4]) for at in range(0, len(digits), 4)]
    used = [position for position, group in enumerate(groups) if group]
    weight = (len(whole) - 1) // 4 - used[0] if used else 0
    groups = groups[used[0] : used[-1] + 1] if used else []
    sign = 0x4000 if spelled.startswith("-") else 0
    return struct.pack(f"!HhHH{len(groups)}H", len(groups), weight, sign, len(fraction), *groups)


def data_row(cells):
    body = struct.pack("!h", len(cells))
    for cell in cells:
        body += struct.pack("!i", -1) if cell is None else struct.pack("!i", len(cell)) + cell
    return b"D" + struct.pack("!i", 4 + len(body)) + body
