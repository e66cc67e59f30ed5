"""Python values as the parameters and settings of a request."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from numbers import Integral, Real

import numpy as np

from kalends.errors import DataError
from kalends.v1.database_pb2 import Parameter


def parameter(value: object) -> Parameter:
    match value:
        case None:
            return Parameter()
        case bool() | np.bool_():
            return Parameter(boolean=bool(value))
        case Integral() if -(2**63) <= int(value) < 2**63:
            return Parameter(integer=int(value))
        case Integral() | Decimal():
            return Parameter(decimal=str(value))
        case Real():
            return Parameter(real=float(value))
        case str():
            return Parameter(text=value)
        case date():
            return Parameter(timestamp=value.isoformat())
    raise DataError(
        f"A parameter cannot be of the type {type(value).__name__}. "
        "Use None, bool, int, float, Decimal, str, date or datetime."
    )


def spelled(settings: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in settings.items() if value is not None}
