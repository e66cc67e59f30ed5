"""The binary form of `numeric`: a weight, a sign, a scale, and digits in base 10,000."""

import struct
from decimal import Decimal

_HEADER = struct.Struct("!HhHH")
_POSITIVE, _NEGATIVE = 0, 0x4000
_NOT_FINITE = {0xC000: "NaN", 0xD000: "Infinity", 0xF000: "-Infinity"}
_WIDTH = 4


def pack(text: str) -> bytes:
    """Of plain digits, with perhaps a sign and a point."""
    whole, _, fraction = text.lstrip("-").partition(".")
    digits = "0" * (-len(whole) % _WIDTH) + whole + fraction + "0" * (-len(fraction) % _WIDTH)
    groups = [int(digits[at : at + _WIDTH]) for at in range(0, len(digits), _WIDTH)]
    used = [position for position, group in enumerate(groups) if group]
    weight = (len(whole) - 1) // _WIDTH - used[0] if used else 0
    groups = groups[used[0] : used[-1] + 1] if used else []
    sign = _NEGATIVE if text.startswith("-") else _POSITIVE
    header = _HEADER.pack(len(groups), weight, sign, len(fraction))
    return header + struct.pack(f"!{len(groups)}H", *groups)


def unpack(data: bytes) -> Decimal:
    """Raises `struct.error` or `ValueError` for bytes that are not a number."""
    count, weight, sign, scale = _HEADER.unpack_from(data)
    if sign in _NOT_FINITE:
        return Decimal(_NOT_FINITE[sign])
    groups = struct.unpack(f"!{count}H", data[_HEADER.size :])
    if sign not in (_POSITIVE, _NEGATIVE) or max(groups, default=0) >= 10**_WIDTH:
        raise ValueError
    digits = "".join(f"{group:04}" for group in groups)
    length = max(0, _WIDTH * (weight + 1) + scale)
    minus = "-" if sign == _NEGATIVE else ""
    return Decimal(f"{minus}0{digits.ljust(length, '0')[:length]}e-{scale}")
