"""The grammar of queries: SELECT and its clauses, joins, set operations and VALUES."""

from dataclasses import replace

from kalends.errors import SemanticError
from kalends_frontend.plan.nodes import FillMode
from kalends_frontend.sql import syntax
from kalends_frontend.sql.parser.expressions import ExpressionParser
from kalends_frontend.sql.parser.tokens import TokenKind
from kalends_frontend.sql.syntax import Join, Relation, Select, SelectItem

_JOIN_KINDS: dict[tuple[str, ...], str] = {
    ("JOIN",): "INNER",
    ("INNER", "JOIN"): "INNER",
    **{
        (side, *outer, "JOIN"): side
        for side in ("LEFT", "RIGHT", "FULL")
        for outer in ([], ["OUTER"])
    },
    **{(kind, "JOIN"): kind for kind in ("SEMI", "ANTI", "ASOF")},
    ("ASOF", "INNER", "JOIN"): "ASOF",
    ("ASOF", "LEFT", "JOIN"): "ASOF LEFT",
    ("ASOF", "LEFT", "OUTER", "JOIN"): "ASOF LEFT",
}

_AS_OF = ("FOR", "SYSTEM_TIME")

_NOT_ALIASES = (
    *_JOIN_KINDS,
    _AS_OF,
    ("FILL", "("),
    ("FETCH", "FIRST"),
    ("FETCH", "NEXT"),
    ("AT", "TIME", "ZONE"),
    ("WITHIN", "GROUP", "("),
)
"""The phrases whose first word is not taken for an alias, as `FILL` in `FROM m FILL(0)` is not."""

_LOG_OPTIONS = {"CHANGES": ("SINCE", "MODE"), "ADJUSTMENTS": ("SINCE",)}
"""The named arguments of each function that reads a log."""


class QueryParser(ExpressionParser):
    """Parses SELECT and all its clauses."""

    _may_store = False
    """The next SELECT begins its statement, so it may have INTO."""

    def sees_select(self) -> bool:
        return self.token.key in ("SELECT", "WITH") or self.sees_subquery()

    def select(self, *, may_store: bool = False) -> Select:
        """Parses a query with its WITH, set operations, ORDER BY and LIMIT.

        `may_store` allows INTO.
        """
        depth = self.depth
        if self.sees("WITH", "RECURSIVE"):
            self.refuse(SemanticError("WITH cannot be RECURSIVE. Write each level out."))
        named = self.several(self._named_query) if self.accept("WITH") else ()
        self._may_store = may_store
        select = self._set_operations(("UNION", "EXCEPT"))
        self.depth = depth
        order_by = self.order_items()
        offset = self._offset()  # It may stand before LIMIT or after it.
        limit = self._limit()
        offset = offset or self._offset()
        return replace(select, named=named, order_by=order_by, limit=limit, offset=offset)

    def subquery(self) -> Select:
        depth = self.depth
        self.descend()
        select = self.in_brackets(self.select)
        self.depth = depth
        return select

    def values(self) -> syntax.Values:
        at = self.token.at
        self.expect("VALUES")
        rows = self.several(lambda: self.in_brackets(lambda: self.several(self.expression)))
        return syntax.Values(at, rows)

    def _offset(self) -> syntax.Node | None:
        if not self.accept("OFFSET"):
            return None
        count = self.expression()
        if self.token.key in ("ROW", "ROWS"):
            self.advance()
        return count

    def _limit(self) -> syntax.Node | None:
        if not self.accept("FETCH"):
            return self.expression() if self.accept("LIMIT") and not self.accept("ALL") else None
        self.one_of("FIRST", "NEXT")
        is_one = self.token.key in ("ROW", "ROWS")
        count = syntax.Constant(self.token.at, 1) if is_one else self.expression()
        self.one_of("ROW", "ROWS")
        self.expect("ONLY")
        return count

    def _set_operations(self, operations: tuple[str, ...]) -> Select:
        """Parses a chain of these set operations. INTERSECT binds more tightly than the others."""

        def operand() -> Select:
            if "INTERSECT" in operations:
                return self._select_core()
            return self._set_operations(("INTERSECT",))

        select = operand()
        while self.token.key in operations:
            self.descend()
            token = self.advance()
            keeps_all = not self.accept("DISTINCT") and self.accept("ALL")
            left = replace(select, into=None)
            operation = f"{token.key} ALL" if keeps_all else token.key
            combined = syntax.SetOperation(token.at, operation, left, operand())
            select = replace(_select_star(select.at, combined), into=select.into)
        return select

    def _select_core(self) -> Select:
        """Parses one side of a set operation: SELECT up to QUALIFY, VALUES, or a subquery."""
        at, may_store = self.token.at, self._may_store
        self._may_store = False
        if self.sees("("):
            return _select_star(at, self.subquery())
        if self.sees("VALUES"):
            return _select_star(at, self.values())
        self.expect("SELECT")
        distinct = not self.accept("ALL") and self.accept("DISTINCT")
        if distinct and self.sees("ON"):
            self.unsupported(
                "DISTINCT ON",
                "For each site's latest row, write QUALIFY row_number() OVER (PARTITION BY site "
                "ORDER BY time DESC) = 1; for its latest value, last(x) with GROUP BY site.",
            )
        items = self.several(self._select_item)
        if self.sees("INTO") and not may_store:
            self.refuse(SemanticError("INTO belongs in the SELECT that begins a statement."))
        into = self.table_name() if self.accept("INTO") else None
        source = self._from() if self.accept("FROM") else None
        where_at = self.token.at
        where = self.expression() if self.accept("WHERE") else None
        where_span = where_at, self.token.at
        bucketing, group_by = self._group_by() if self.accept("GROUP") else (None, ())
        fill = self._fill()  # It may stand before HAVING or after it.
        having = self.expression() if self.accept("HAVING") else None
        fill = fill or self._fill()
        windows = dict(self.several(self._named_window)) if self.accept("WINDOW") else {}
        qualify = self.expression() if self.accept("QUALIFY") else None
        return Select(
            at=at,
            items=items,
            distinct=distinct,
            into=into,
            source=source,
            where=where,
            bucketing=bucketing,
            group_by=group_by,
            having=having,
            fill=fill,
            windows=windows,
            qualify=qualify,
            where_span=where_span,
        )

    def _named_query(self) -> Relation:
        name, columns = self.name(), self._column_aliases()
        self.expect("AS")
        is_materialized = self.accept("MATERIALIZED") or not self.accept("NOT", "MATERIALIZED")
        return Relation(self.subquery(), name, columns, is_materialized)

    def _column_aliases(self) -> tuple[str, ...]:
        return self.in_brackets(lambda: self.several(self.name)) if self.sees("(") else ()

    def _named_window(self) -> tuple[str, syntax.WindowSpec]:
        name = self.name()
        self.expect("AS")
        return name, self.window_spec()

    def _select_item(self) -> SelectItem:
        item = self._item_without_alias()
        return SelectItem(item.value, item.text, self._alias())

    def _item_without_alias(self) -> SelectItem:
        at = self.token.at
        return SelectItem(self.expression(), " ".join(self.text_since(at).split()))

    def _alias(self) -> str | None:
        if self.accept("AS"):
            return self.name(even_reserved=True)
        is_keyword = any(self.sees(*words) for words in _NOT_ALIASES)
        return self.name() if self.sees_name() and not is_keyword else None

    def _from(self) -> Relation | Join:
        depth, source = self.depth, self._joins()
        while self.sees(","):
            self.descend()
            source = Join(self.advance().at, source, self._joins(), "INNER")
        self.depth = depth
        return source

    def _joins(self) -> Relation | Join:
        source = self._relation()
        while True:
            at, is_natural = self.token.at, self.accept("NATURAL")
            is_cross = not is_natural and self.accept("CROSS", "JOIN")
            kinds = (kind for words, kind in _JOIN_KINDS.items() if self.accept(*words))
            kind = "INNER" if is_cross else next(kinds, None)
            if kind is None:
                return self.fail("JOIN") if is_natural else source
            self.descend()
            source = Join(at, source, self._relation(), kind, is_natural=is_natural)
            if is_cross or is_natural:
                continue
            if self.one_of("ON", "USING") == "ON":
                source = replace(source, on=self.expression())
            else:
                source = replace(source, using=self.in_brackets(lambda: self.several(self.column)))

    def _relation(self) -> Relation | Join:
        source: syntax.TableName | syntax.TableAsOf | syntax.FunctionCall | syntax.Changes | Select
        if self._sees_bracketed_query():
            source = self.subquery()
        elif self.sees("("):
            self.descend()
            return self.in_brackets(self._from)
        elif self.token.key in _LOG_OPTIONS and self.peek().key == "(":
            function = self.advance()
            source = self.in_brackets(lambda: self._changes(function.at, function.key))
        elif self.sees_name() and self.peek().key == "(":
            source = self.call()
        elif self.token.kind is TokenKind.STRING:
            self.refuse(SemanticError("SQL reads tables, not files. Load one with kalends import."))
        else:
            source = self.table_name()
        alias = self._alias()
        if self.sees(*_AS_OF):  # The standard puts the alias after it, and some dialects before.
            if not isinstance(source, syntax.TableName):
                self.refuse(SemanticError("FOR SYSTEM_TIME must follow a table's name. Move it."))
            self.expect(*_AS_OF, "AS", "OF")
            source = syntax.TableAsOf(source.at, source, self.expression())
            alias = alias or self._alias()
        return Relation(source, alias, self._column_aliases() if alias else ())

    def _changes(self, at: int, function: str) -> syntax.Changes:
        table, named = self.expression(), dict[str, syntax.Node]()
        while len(named) < len(_LOG_OPTIONS[function]) and self.accept(","):
            name, *others = (each for each in _LOG_OPTIONS[function] if each not in named)
            if others:
                name = self.one_of(name, *others)
            else:
                self.expect(name)
            if not self.accept("=", ">"):
                self.fail("=>")
            named[name] = self.expression()
        return syntax.Changes(
            at, table, named.get("SINCE"), named.get("MODE"), function == "ADJUSTMENTS"
        )

    def _sees_bracketed_query(self) -> bool:
        """Tells a query, `((SELECT ...) UNION ...)`, from a join, `((SELECT ...) a JOIN ...)`."""
        if not self.sees("(", "("):
            return self.sees_subquery()
        after = self.peek(self.distance_to_closing(1) + 1).key
        return after in (")", "UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT", "OFFSET", "FETCH")

    def _group_by(self) -> tuple[syntax.Bucketing | None, tuple[SelectItem, ...]]:
        self.expect("BY")
        bucketing = None
        keys: list[SelectItem] = []
        while True:
            if not self._sees_bucketing():
                keys.extend(self._keys())
            elif bucketing is None:
                bucketing = self._bucketing()
            else:
                self.refuse(SemanticError("A query has one kind of time bucket. Use a subquery."))
            if not self.accept(","):
                return bucketing, tuple(keys)

    def _keys(self) -> tuple[SelectItem, ...]:
        """Parses one group key, or a list of them in brackets."""
        if self.sees("(") and self.peek(2).key == ",":
            return self.in_brackets(lambda: self.several(self._group_key))
        return (self._group_key(),)

    def _group_key(self) -> SelectItem:
        """Parses a group key, with any `AS alias`.

        INTO stores a key even if it is not selected, and the alias then names its column.
        """
        key = self._item_without_alias()
        return replace(key, alias=self.name(even_reserved=True)) if self.accept("AS") else key

    def _sees_bucketing(self) -> bool:
        first, second = self.peek(), self.peek(2)
        if self.sees("(", "-"):
            return second.kind is TokenKind.DURATION
        is_interval = first.key == "INTERVAL" and second.kind in (
            TokenKind.STRING,
            TokenKind.NUMBER,
        )
        opens = first.key == "[" or first.kind is TokenKind.DURATION or is_interval
        return self.sees("TIME", "(") or (self.sees("(") and opens)

    def _bucketing(self) -> syntax.Bucketing:
        at = self.token.at
        self.accept("TIME")
        self.expect("(")
        range_ = None
        if self.accept("["):
            start = self.timestamp()
            self.expect(",")
            range_ = (start, self.timestamp())
            self.expect(")", ",")
        width = self.expression()
        step = self.expression() if self.accept(",") else None
        self.expect(")")
        return syntax.Bucketing(at, width, step, range_)

    def _fill(self) -> syntax.Fill | None:
        at = self.token.at
        if not self.accept("FILL", "("):
            return None
        if self.token.key in FillMode.__members__:
            fill = syntax.Fill(at, FillMode[self.advance().key])
        elif self.sees_name() and self.peek().key == ")":
            self.fail("NULL, PREVIOUS, LINEAR or a constant")
        else:
            fill = syntax.Fill(at, FillMode.NULL, self.expression())
        self.expect(")")
        return fill


def _select_star(at: int, source: Select | syntax.Values | syntax.SetOperation) -> Select:
    """Returns `SELECT * FROM source`."""
    return Select(at, (SelectItem(syntax.Star(at), "*"),), source=Relation(source))
