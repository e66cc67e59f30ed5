"""Rewrites a stored query of the first release's dialect into text that means the same today.

This is the only place that knows the first dialect. It reads the text with that dialect's grammar,
and edits tokens as it goes, so comments, layout and the names of columns stay as they were:

    SELECT kwh / hours FROM m WHERE site ~ 'a.'
    SELECT legacy_divide(kwh, hours) AS "kwh / hours" FROM m WHERE regexp_full_match(site, 'a.')
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import ClassVar, NamedTuple

from kalends.errors import Error
from kalends_common.calendar import is_java_pattern, truncation_width, unit_name
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.versions import DIALECT, ClusterVersion
from kalends_common.limits import Limits
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.expressions import quotients
from kalends_frontend.sql.binder.functions import legacy
from kalends_frontend.sql.binder.functions.temporal import FRACTIONAL_FIELDS
from kalends_frontend.sql.binder.queries.windows import CURRENT_WINDOW
from kalends_frontend.sql.parser.statements import StatementParser
from kalends_frontend.sql.parser.tokens import SqlToken, TokenKind, tokenize, unquote
from kalends_frontend.sql.syntax import Constant, FunctionCall, Node, Operation, SelectItem

_FIRST_DIALECT = 0
_REMEMBERED_TEXTS = 1_024
_CAPITAL_M = re.compile(r"(?<![A-Za-z])M(?![A-Za-z])")
_SUBSTRING_FORMS = ([","], [",", ","], ["FROM"], ["FROM", "FOR"])


def upgraded(text: str, dialect: int, limits: Limits) -> str:
    """Returns a stored query's text in today's dialect.

    Text that is no statement is returned as it is, for the parser to refuse.
    """
    if dialect >= DIALECT:
        return text
    return _rewritten(text, limits) or text


def dialect_to_store(text: str, catalog: Catalog, limits: Limits) -> int:
    """Returns the number of the dialect under which to store a new query.

    While a node of the first release may still run the query, it is stored under the first dialect,
    and is refused unless both releases read it alike.
    """
    if catalog.has_reached(ClusterVersion.DECLARED_KEYS):
        return DIALECT
    if _rewritten(text, limits) != text:
        what = "A stored query that the previous release would read differently"
        catalog.require(ClusterVersion.DECLARED_KEYS, what)
    return _FIRST_DIALECT


@functools.lru_cache(_REMEMBERED_TEXTS)
def _rewritten(text: str, limits: Limits) -> str | None:
    """Returns the text in today's dialect, or None if the first dialect has no such statement."""
    with suppress(Error):
        parser = _FirstDialectParser(text, limits)
        parser.statement()
        parser.accept(";")
        if parser.token.kind is TokenKind.END:
            return parser.edits.applied()
    return None


class _Edits:
    """Changes to a text's tokens, each of which is known by its offset."""

    def __init__(self, text: str) -> None:
        self.count = 0
        self._text = text
        self._tokens = {token.at: token for token in tokenize(text)}
        self._replacements: dict[int, str] = {}
        self._before: defaultdict[int, str] = defaultdict(str)
        self._after: defaultdict[int, str] = defaultdict(str)

    def replace(self, first: int, text: str, *, last: int | None = None) -> None:
        """Replaces the token at `first`, or all the tokens from there to `last`, by the text."""
        self.count += 1
        if last is not None:
            self._replacements |= {at: "" for at in self._tokens if first < at <= last}
        self._replacements[first] = text

    def substitute(self, at: int, pattern: re.Pattern[str], replacement: str) -> None:
        """Replaces each match of the pattern inside one token."""
        if pattern.search(text := self._tokens[at].text):
            self.replace(at, pattern.sub(replacement, text))

    def surround(self, first: int, last: int, before: str, after: str) -> None:
        """Puts text before and after a run of tokens, outside whatever already surrounds them."""
        self.count += 1
        self._before[first] = before + self._before[first]
        self._after[last] += after

    def following(self, at: int, count: int) -> int:
        """Returns the offset of the token that comes so many after the one at an offset."""
        offsets = list(self._tokens)
        return offsets[offsets.index(at) + count]

    def applied(self) -> str:
        """Returns the edited text, with the spaces and comments between its tokens kept."""
        result, end = "", 0
        for at, token in self._tokens.items():
            gap = self._text[end:at]
            text = self._before[at] + self._replacements.get(at, token.text) + self._after[at]
            if at in self._replacements and text[:1] in ("", ",", ")") and gap.isspace():
                gap = ""
            elif not gap and _would_join(result[-1:], text[:1]):
                is_edited = text != token.text or result[-1:] != self._text[end - 1 : end]
                gap = " " if is_edited else ""
            result, end = result + gap + text, at + len(token.text)
        return result


def _would_join(last: str, first: str) -> bool:
    """Says whether two characters would run together into one token without a space between."""
    return re.fullmatch(r"""[\w$'"]{2}""", last + first) is not None


class _Infix(NamedTuple):
    """Where an operation such as `a + 1 NOT SIMILAR TO b` lies in the text.

    The fields are the offsets of the first and last tokens of the whole, and of its operator.
    """

    first: int
    operator_first: int
    operator_last: int
    last: int


class _FirstDialectParser(StatementParser):
    """Parses the first release's SQL, and notes in `edits` the changes that keep its meaning."""

    precedences: ClassVar[Mapping[str, int]] = {
        key: level for key, level in StatementParser.precedences.items() if key not in ("~*", "!~*")
    }

    def __init__(self, text: str, limits: Limits) -> None:
        super().__init__(text, limits)
        self.edits = _Edits(text)
        self._previous = self.token
        self._starts: list[int] = []
        """The offsets of the expressions that are being read, from the outermost."""
        self._selected: list[set[str]] = []
        """The text of each entry of the select list, for each query that is being read."""
        self._plain_divisions: dict[int, _Infix] = {}
        """The divisions by a constant other than zero that have been left as they are, by offset.
        """
        self._separators: list[SqlToken] = []
        """The commas, FROM or FOR between the arguments of the call that was read last."""
        self._named: list[tuple[str, int]] = []
        """The name of each query of WITH, and the offset of its bracket."""
        self._mentions = Counter[str]()
        self._stores = any(token.key == "INTO" for token in tokenize(text))
        """Whether the text is that of a continuous query, and not of a dynamic table."""
        self._window_keys: tuple[int, int] | None = None
        """For the window that was read last, the offsets of its first token and of the one after
        which a key would go in its PARTITION BY.
        """

    def advance(self) -> SqlToken:
        self._previous = super().advance()
        return self._previous

    # Operators

    def expression(self, loosest: int = 0) -> Node:
        self._starts.append(self.token.at)
        node = super().expression(loosest)
        self._starts.pop()
        return node

    def _operation(self, left: Node, precedence: int) -> Node:
        token = self.token
        if token.key in ("~", "!~", "SIMILAR") or self.sees("NOT", "SIMILAR"):
            return self._full_match(left)
        node = super()._operation(left, precedence)
        infix = _Infix(self._starts[-1], token.at, token.at, self._previous.at)
        match token.key, node:
            case "LIKE" | "ILIKE", Operation(operands=(_, pattern)):
                if not _is_text(pattern, lambda text: "\\" not in text):
                    self.edits.surround(infix.first, infix.last, "", " ESCAPE ''")
            case "/" | "%", Operation(operands=(_, divisor)) if _number(divisor):
                self._plain_divisions[token.at] = infix
            case "/" | "%" | "//", _:
                self._as_call(infix, legacy.OPERATOR_NAMES[token.key])
            case "*", Operation(operands=factors):
                self._keep_undone_divisions(factors)
            case "+" | "-", Operation(operands=terms):
                self._in_minutes(*terms)
        return node

    def _full_match(self, left: Node) -> Node:
        """Rewrites `~` and SIMILAR TO, which both matched a whole text to a regular expression."""
        operator = self.token
        is_negated = self.accept("NOT") or operator.key == "!~"
        if self.advance().key == "SIMILAR":
            self.expect("TO")
        operator_last, pattern = self._previous.at, self.expression(self.precedences["+"])
        infix = _Infix(self._starts[-1], operator.at, operator_last, self._previous.at)
        self._as_call(infix, "regexp_full_match")
        if is_negated:
            self.edits.surround(infix.first, infix.last, "(NOT ", ")")
        return FunctionCall(operator.at, "regexp_full_match", (left, pattern))

    def _keep_undone_divisions(self, factors: tuple[Node, ...]) -> None:
        """Rewrites the division in `a / c * c`, which today's binder would refuse."""
        for quotient, constants in quotients.candidates(factors):
            values = list(map(_number, constants))
            may_undo = None in values or quotients.undo(values, _number(quotient.operands[1]))
            if may_undo and (infix := self._plain_divisions.pop(quotient.at, None)):
                self._as_call(infix, legacy.OPERATOR_NAMES["/"])

    def _as_call(self, infix: _Infix, function: str) -> None:
        """Rewrites `a <operator> b` as `function(a, b)`."""
        self.edits.replace(infix.operator_first, ",", last=infix.operator_last)
        self.edits.surround(infix.first, infix.last, f"{function}(", ")")

    # Functions and casts

    def call(self) -> FunctionCall:
        if self.token.text.strip('"`').lower().startswith(legacy.PREFIX):
            self.fail("a function of the first release")
        call = super().call()
        if call.name == "date_bin":
            self._in_minutes(*call.arguments[:1])
        if call.over is not None and self._stores and call.name not in ("lag", "lead"):
            self._keep_to_one_window(call.over)
        if not self._means_the_same(call):
            name = "date_part" if call.name == "extract" else call.name
            self.edits.replace(call.at, legacy.PREFIX + name)
            for separator in self._separators:
                if separator.key != ",":
                    self.edits.replace(separator.at, ",")
        return call

    def window_spec(self) -> syntax.WindowSpec:
        first = self.token
        spec = super().window_spec()
        self._window_keys = (
            first.at,
            first.at if first.key != "(" else self._keys_end(first, spec),
        )
        return spec

    def _keys_end(self, bracket: SqlToken, spec: syntax.WindowSpec) -> int:
        """Returns the offset of the token before a window's keys: BY, its base's name, or "("."""
        skipped = (spec.base is not None) + 2 * bool(spec.partition)
        return self.edits.following(bracket.at, skipped)

    def _keep_to_one_window(self, spec: syntax.WindowSpec) -> None:
        """Adds the window to PARTITION BY. One without an order sees only that window anyway."""
        assert self._window_keys is not None
        first, before_keys = self._window_keys
        if not (spec.order or spec.base):
            return
        if spec.partition:
            self.edits.surround(before_keys, before_keys, "", f" {CURRENT_WINDOW}(),")
        elif first == before_keys and spec.base is not None:
            self.edits.surround(first, first, "(", f" PARTITION BY {CURRENT_WINDOW}())")
        else:
            space = " " if spec.base is not None else ""
            self.edits.surround(
                before_keys, before_keys, "", f"{space}PARTITION BY {CURRENT_WINDOW}() "
            )

    def _arguments(self, function: str) -> tuple[Node, ...]:
        if function == "extract" and self.peek().key == "FROM":
            field, separator = self.token, self.peek()
            arguments, separators = super()._arguments(function), [separator]
            if field.kind is not TokenKind.STRING and not _is_whole_field(arguments[0]):
                self.edits.replace(field.at, "'" + field.text.strip('"`') + "'")
        elif function == "substring":  # FROM and FOR were just commas, wherever they stood.
            arguments, separators = (self.expression(),), []
            while self.token.key in (",", "FROM", "FOR"):
                separators.append(self.advance())
                arguments += (self.expression(),)
        else:
            arguments, separators = super()._arguments(function), []
        self._separators = separators
        return arguments

    def _means_the_same(self, call: FunctionCall) -> bool:
        """Says whether the call gives the same in both dialects, whatever its arguments' values."""
        match call.name, call.arguments:
            case "mod", (_, divisor):
                return bool(_number(divisor))
            case "date_diff", (unit, _, _):
                return _is_text(unit, lambda text: truncation_width(text) is None)
            case "to_timestamp", (_, pattern):
                return _is_text(pattern, is_java_pattern)
            case "extract" | "date_part", (field, _):
                return _is_whole_field(field)
            case "substring" | "substr", (_, *positions):
                form = [separator.key for separator in self._separators] or [","]
                return form in _SUBSTRING_FORMS and all((_number(p) or 0) > 0 for p in positions)
            case "split_part", (_, delimiter, _):
                return _is_text(delimiter, bool)
            case "regexp_replace", (_, pattern, *_):
                return _is_text(pattern, lambda text: "." not in text)
        return True

    def _cast_to(self, at: int, operand: Node, *, or_null: bool = False) -> Node:
        """Rewrites a cast, in which a bare DECIMAL had three places and a length cut no text."""
        type_, has_length = self.token, self._stated_length() is not None
        node = super()._cast_to(at, operand, or_null=or_null)
        if type_.key == "INTERVAL":
            self._in_minutes(operand)
        elif type_.key == "DECIMAL" and self._previous == type_:
            self.edits.replace(type_.at, f"{type_.text}(18, 3)")
        elif has_length and self._previous.key != "]":
            self.edits.replace(type_.at, "STRING", last=self._previous.at)
        return node

    # Durations, in which a capital M meant minutes

    def _operand(self) -> Node:
        literal = self.peek() if self.sees("INTERVAL") else self.token
        node = super()._operand()
        if isinstance(node, syntax.DurationLiteral) and literal.kind is not TokenKind.SYMBOL:
            self.edits.substitute(literal.at, _CAPITAL_M, "m")
        return node

    def _bucketing(self) -> syntax.Bucketing:
        bucketing = super()._bucketing()
        self._in_minutes(bucketing.width, bucketing.step)
        return bucketing

    def _bound(self, unbounded_side: str) -> syntax.FrameBound:
        bound = super()._bound(unbounded_side)
        self._in_minutes(bound.distance)
        return bound

    def _schedule_clause(self, keyword: str) -> object:
        clause = super()._schedule_clause(keyword)
        if keyword in ("EVERY", "RANGE", "DELAY"):
            durations = clause if isinstance(clause, tuple) else (clause,)
            self._in_minutes(*durations)
        return clause

    def _in_minutes(self, *durations: object) -> None:
        """Rewrites 'M' as 'm' in those of the nodes that are strings, which are read as durations.

        In the first dialect `'5M'` meant five minutes.
        """
        for node in durations:
            if isinstance(node, Constant) and isinstance(node.value, str):
                self.edits.substitute(node.at, _CAPITAL_M, "m")

    # WITH, of which a continuous query read its window at the first mention, and all at the others

    def statement(self) -> syntax.Statement:
        statement = super().statement()
        if self._stores and any(self._mentions[name] > 1 for name, _ in self._named):
            for _, at in self._named:
                self.edits.surround(at, at, "NOT MATERIALIZED ", "")
        return statement

    def _named_query(self) -> syntax.Relation:
        name, columns = self.name(), self._column_aliases()
        self.expect("AS")
        self._named.append((name.casefold(), self.token.at))
        return syntax.Relation(self.subquery(), name, columns)

    def _relation(self) -> syntax.Relation | syntax.Join:
        if self.sees_name():
            self._mentions[unquote(self.token).casefold()] += 1
        return super()._relation()

    # Columns, which are named by their text unless they have an alias

    def _select_core(self) -> syntax.Select:
        self._selected.append(set())
        select = super()._select_core()
        self._selected.pop()
        return select

    def _select_item(self) -> SelectItem:
        count, item = self.edits.count, super()._select_item()
        self._selected[-1].add(item.text)
        if self.edits.count > count and item.alias is None:
            self._keep_name(item)
        return item

    def _group_key(self) -> SelectItem:
        count, key = self.edits.count, self._item_without_alias()
        if self.edits.count > count and key.text not in self._selected[-1]:
            self._keep_name(key)
        return key

    def _keep_name(self, item: SelectItem) -> None:
        """Gives an edited item its old text as an alias, so that its column keeps its name."""
        last = self._previous.at
        self.edits.surround(last, last, "", f" AS {names.quote(item.text)}")


def _number(node: Node) -> int | float | Decimal | None:
    value = node.value if isinstance(node, Constant) else None
    return value if isinstance(value, int | float | Decimal) else None


def _is_text(node: Node, test: Callable[[str], bool]) -> bool:
    """Says whether the node is a string literal that passes the test."""
    return isinstance(node, Constant) and isinstance(node.value, str) and test(node.value)


def _is_whole_field(field: Node) -> bool:
    return _is_text(field, lambda text: unit_name(text) not in FRACTIONAL_FIELDS)
