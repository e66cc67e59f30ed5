"""The DuckDB functions that SQL may call. No other is reachable, on any node."""

import enum
from dataclasses import dataclass

from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, STRING, Type


class Parameter(enum.Enum):
    """The kind of argument that a function takes in one place."""

    TEXT = enum.auto()
    INTEGER = enum.auto()
    NUMBER = enum.auto()
    ANY_AS_TEXT = enum.auto()


@dataclass(frozen=True)
class Signature:
    """The parameters and the result type of a DuckDB function."""

    result: Type
    required: tuple[Parameter, ...] = ()
    optional: tuple[Parameter, ...] = ()
    repeated: Parameter | None = None
    """The kind of any number of further arguments, or None if there can be none."""

    def takes(self, count: int) -> bool:
        """Returns whether the function can be called with this many arguments."""
        most = count if self.repeated else len(self.required) + len(self.optional)
        return len(self.required) <= count <= most

    def parameters_for(self, count: int) -> tuple[Parameter, ...]:
        more = (self.repeated,) * count if self.repeated else ()
        return (*self.required, *self.optional, *more)[:count]


_T, _I, _N, _ANY = Parameter.TEXT, Parameter.INTEGER, Parameter.NUMBER, Parameter.ANY_AS_TEXT

_GROUPS = {
    "pi random": Signature(DOUBLE),
    "sqrt cbrt exp ln log2 log10 degrees radians": Signature(DOUBLE, (_N,)),
    "sin cos tan cot asin acos atan sinh cosh tanh": Signature(DOUBLE, (_N,)),
    "log": Signature(DOUBLE, (_N,), (_N,)),
    "pow power atan2": Signature(DOUBLE, (_N, _N)),
    "sign": Signature(BIGINT, (_N,)),
    "isnan isinf isfinite": Signature(BOOLEAN, (_N,)),
    "length len char_length character_length strlen ascii unicode": Signature(BIGINT, (_T,)),
    "lower upper lcase ucase reverse strip_accents md5 sha256": Signature(STRING, (_T,)),
    "trim ltrim rtrim": Signature(STRING, (_T,), (_T,)),
    "left right repeat": Signature(STRING, (_T, _I)),
    "substring substr": Signature(STRING, (_T, _I), (_I,)),
    "lpad rpad": Signature(STRING, (_T, _I, _T)),
    "replace translate": Signature(STRING, (_T, _T, _T)),
    "split_part": Signature(STRING, (_T, _T, _I)),
    "chr": Signature(STRING, (_I,)),
    "concat": Signature(STRING, (_ANY,), repeated=_ANY),
    "concat_ws": Signature(STRING, (_T, _ANY), repeated=_ANY),
    "strpos instr levenshtein": Signature(BIGINT, (_T, _T)),
    "contains starts_with ends_with prefix suffix": Signature(BOOLEAN, (_T, _T)),
    "regexp_matches regexp_full_match": Signature(BOOLEAN, (_T, _T), (_T,)),
    "regexp_extract": Signature(STRING, (_T, _T), (_I, _T)),
    "regexp_replace": Signature(STRING, (_T, _T, _T), (_T,)),
}

SIGNATURES = {name: signature for group, signature in _GROUPS.items() for name in group.split()}

VOLATILE = frozenset({"random"})
"""The functions that give another value at each call, and so may not be folded or moved."""
