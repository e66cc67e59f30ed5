"""The grammar of whole statements, and `parse`, which is the way into the parser."""

from collections.abc import Callable
from typing import Any

from kalends_common.catalog.continuous import Policy
from kalends_common.limits import Limits
from kalends_frontend.sql import syntax
from kalends_frontend.sql.parser.queries import QueryParser
from kalends_frontend.sql.parser.tables import (
    column_definition,
    sees_table_constraint,
    table_elements,
)
from kalends_frontend.sql.parser.tokens import TokenKind, unquote
from kalends_frontend.sql.parser.users import user_name, user_statement
from kalends_frontend.sql.syntax import Statement

_VERBS = "a statement, such as SELECT, INSERT, CREATE or SHOW"


def parse(text: str, limits: Limits) -> Statement:
    """Returns the syntax tree of one statement, which may end in a semicolon."""
    limits.check(
        "max_sql_bytes",
        len(text.encode(errors="replace")),
        "The length of the statement",
        "Split it, or send rows as line protocol or Arrow",
    )
    parser = StatementParser(text, limits)
    statement = parser.statement()
    ended = parser.accept(";")
    if parser.token.kind is not TokenKind.END:
        parser.fail("the end of the statement", "Send one statement at a time." if ended else "")
    return statement


class StatementParser(QueryParser):
    """Parses every kind of statement. Each private method starts after the statement's verb."""

    def statement(self) -> Statement:
        if self.sees_select():
            return self.select(may_store=True)
        if about_users := user_statement(self, self._options):
            return about_users
        if self.sees("UPDATE"):
            self.fail(_VERBS, "To correct a row, INSERT it again with the same key.")
        if about_dynamic_tables := _dynamic_table_statement(self):
            return about_dynamic_tables
        grammar: dict[str, Callable[[], Statement]] = {
            "INSERT": self._insert,
            "CREATE": self._create,
            "ALTER": self._alter,
            "DROP": self._drop,
            "SHOW": self._show,
            "DESCRIBE": self._describe,
            "DESC": self._describe,
            "REFRESH": self._refresh,
            "CLOSE": self._close,
            "REOPEN": self._reopen,
            "FLUSH": lambda: syntax.Flush(self._optional_table()),
            "COMPACT": lambda: syntax.Compact(self._optional_table()),
            "DELETE": self._delete,
            "EXPLAIN": self._explain,
            "KILL": self._kill,
            "RETIRE": lambda: syntax.RetireNode(self._node()),
            "REMOVE": lambda: syntax.RemoveNode(self._node()),
            "SET": self._set,
        }
        if self.token.key not in grammar:
            self.fail(_VERBS)
        return grammar[self.advance().key]()

    def _insert(self) -> Statement:
        self.expect("INTO")
        table = self.table_name()
        has_columns = self.sees("(") and not self.sees_subquery()
        columns = self.in_brackets(lambda: self.several(self.column)) if has_columns else ()
        if not (self.sees_select() or self.sees("VALUES")):
            self.fail("VALUES or SELECT")
        return syntax.Insert(table, columns, self.select() if self.sees_select() else self.values())

    def _delete(self) -> Statement:
        self.expect("FROM")
        return syntax.Delete(self.table_name(), self.expression() if self.accept("WHERE") else None)

    def _explain(self) -> Statement:
        if self._accept_continuous_query():
            return syntax.ExplainContinuousQuery(self.name())
        analyze = self.accept("ANALYZE") or self.accept("ANALYSE")
        return syntax.Explain(self.select(), analyze)

    def _kill(self) -> Statement:
        self.expect("QUERY")
        if self.token.kind is not TokenKind.STRING:
            self.fail("a query's id in single quotes", "SHOW QUERIES lists them.")
        return syntax.Kill(unquote(self.advance()))

    def _kind_of_object(self) -> str:
        # Statements about the last three were tried first. They are listed for the error message.
        kind = self.one_of("DATABASE", "TABLE", "CONTINUOUS", "CQ", "DYNAMIC", "USER", "TOKEN")
        if kind == "CONTINUOUS":
            self.expect("QUERY")
        return kind

    def _create(self) -> Statement:
        kind, if_not_exists = self._kind_of_object(), self.accept("IF", "NOT", "EXISTS")
        if kind == "DATABASE":
            return syntax.CreateDatabase(self.name(), if_not_exists, self._options())
        if kind == "TABLE":
            table = self.table_name()
            if self.sees("AS"):
                self.fail("a list of columns", "To store a query's rows, use SELECT ... INTO.")
            columns, key = self.in_brackets(lambda: table_elements(self))
            return syntax.CreateTable(table, if_not_exists, columns, key, self._options())
        return self._continuous_query(if_not_exists)

    def _options(self) -> tuple[syntax.Option, ...]:
        return self.in_brackets(lambda: self.several(self._option)) if self.accept("WITH") else ()

    def _option(self) -> syntax.Option:
        at, name = self.token.at, self.name("an option").lower()
        self.expect("=")
        return syntax.Option(at, name, self._value())

    def _value(self) -> str:
        if self.token.kind in (TokenKind.SYMBOL, TokenKind.END, TokenKind.PLACEHOLDER):
            self.fail("a string, a duration, a word or a number without a sign")
        return unquote(self.advance())

    def _continuous_query(self, if_not_exists: bool) -> Statement:
        name = self.name()
        clauses: dict[str, Any] = {}
        resamples = self.accept("RESAMPLE")
        allowed = ["EVERY", "BOUNDARY", "RANGE"] if resamples else []
        allowed += ["TIME", "TIMEOUT", "DELAY", "LATE", "CLOSE", "BEGIN"]
        if not resamples and self.token.key not in allowed:
            remedy = "Leave out ON: it is in the session's database." if self.sees("ON") else ""
            self.fail(f"RESAMPLE, {', '.join(allowed[:-1])} or BEGIN", remedy)
        while (clause := self.one_of(*allowed)) != "BEGIN":
            clauses[clause] = self._schedule_clause(clause)
            allowed.remove(clause)
        body, body_text = self._body()
        start_offset, end_offset = clauses.get("RANGE", (None, None))
        return syntax.CreateContinuousQuery(
            name=name,
            if_not_exists=if_not_exists,
            every=clauses.get("EVERY"),
            boundary=clauses.get("BOUNDARY"),
            start_offset=start_offset,
            end_offset=end_offset,
            zone=clauses.get("TIME"),
            policy=clauses.get("TIMEOUT", Policy.BLOCKED),
            delay=clauses.get("DELAY"),
            ignore_late_data="LATE" in clauses,
            close_after=clauses.get("CLOSE"),
            body=body,
            body_text=body_text,
        )

    def _body(self) -> tuple[syntax.Select, str]:
        """Parses what follows a continuous query's BEGIN, and returns the SELECT and its text."""
        at, body = self.token.at, self.select(may_store=True)
        body_text = self.text_since(at)
        self.accept(";")
        self.expect("END")
        return body, body_text

    def _accept_continuous_query(self) -> bool:
        return self.accept("CQ") or self.accept("CONTINUOUS", "QUERY")

    def _query_name(self) -> str:
        """Parses CONTINUOUS QUERY or CQ, and the name after it."""
        if not self._accept_continuous_query():
            self.expect("CONTINUOUS", "QUERY")
        return self.name()

    def _close(self) -> Statement:
        name = self._query_name()
        self.expect("UNTIL")
        return syntax.CloseContinuousQuery(name, self.timestamp())

    def _reopen(self) -> Statement:
        name = self._query_name()
        self.expect("FROM")
        return syntax.ReopenContinuousQuery(name, self.timestamp())

    def _alter_query(self) -> Statement:
        name = self.name()
        if self.accept("OWNER", "TO"):
            return syntax.SetOwner(is_dynamic_table=False, name=name, user=user_name(self))
        if not self.accept("FROM"):
            self.fail("FROM or OWNER TO", "To change its schedule, drop it and create it again.")
        start = self.timestamp()
        self.expect("BEGIN")
        return syntax.AlterContinuousQuery(name, start, *self._body())

    def _schedule_clause(self, keyword: str) -> object:
        """Parses what follows one keyword of a continuous query's schedule."""
        match keyword:
            case "BOUNDARY":
                return self.timestamp()
            case "RANGE":
                return self.expression(), self.expression() if self.accept(",") else None
            case "TIME":
                self.expect("ZONE")
                return syntax.Option(self.token.at, "time_zone", self._value())
            case "TIMEOUT":
                self.expect("POLICY")
                return Policy[self.one_of(*Policy.__members__)]
            case "LATE":
                self.expect("DATA", "IGNORE")
                return None
            case "CLOSE":
                self.expect("AFTER")
        return self.expression()

    def _alter(self) -> Statement:
        if self._accept_continuous_query():
            return self._alter_query()
        self.expect("TABLE")
        table = self.table_name()
        if self.one_of("ADD", "SET") == "SET":
            return syntax.SetOptions(table, self.in_brackets(lambda: self.several(self._option)))
        if sees_table_constraint(self):
            self.unsupported("adding a constraint", "Declare it in a new table, and copy the rows.")
        self.accept("COLUMN")
        return syntax.AddColumn(table, column_definition(self))

    def _drop(self) -> Statement:
        kind, if_exists = self._kind_of_object(), self.accept("IF", "EXISTS")
        if kind == "DATABASE":
            return syntax.DropDatabase(self.name(), if_exists)
        if kind == "TABLE":
            return syntax.DropTable(self.table_name(), if_exists)
        return syntax.DropContinuousQuery(self.name(), if_exists)

    def _show(self) -> Statement:
        choices = ("DATABASES", "TABLES", "NODES", "QUERIES", "CONTINUOUS", "CQS", "CREATE")
        match what := self.one_of(*choices, "DYNAMIC", "USERS", "GRANTS", "TOKENS"):
            case "CREATE":
                self.expect("TABLE")
                return syntax.ShowCreateTable(self.table_name())
            case "CONTINUOUS":
                self.expect("QUERIES")
                return syntax.Show("CQS")
        return syntax.Show(what)

    def _describe(self) -> Statement:
        return syntax.Describe(self.table_name())

    def _refresh(self) -> Statement:
        name = self._query_name()
        if self.token.kind is TokenKind.END or self.sees(";"):
            return syntax.RefreshContinuousQuery(name, None)
        self.expect("FROM")
        start = self.timestamp()
        self.expect("TO")
        return syntax.RefreshContinuousQuery(name, (start, self.timestamp()))

    def _optional_table(self) -> syntax.TableName | None:
        return self.table_name() if self.sees_name() else None

    def _node(self) -> str:
        """Parses NODE and a node's name. A name such as frontend-1 needs no quotes."""
        self.expect("NODE")
        if self.token.kind in (TokenKind.STRING, TokenKind.QUOTED):
            return unquote(self.advance())
        at = self.token.at
        self.name("a node's name", even_reserved=True)
        while self.token.key in ("-", ".") or self.token.text.startswith("."):
            if self.advance().kind is TokenKind.SYMBOL:
                self._value()
        return self.text_since(at)

    def _set(self) -> Statement:
        at = self.token.at
        if self.accept("TIME", "ZONE"):
            return syntax.Set(syntax.Option(at, "time_zone", self._value()))
        name = self.name("a setting")
        self.one_of("=", "TO")
        return syntax.Set(syntax.Option(at, name, self._value()))


def _dynamic_table_statement(parser: QueryParser) -> syntax.Statement | None:
    """Parses a statement about dynamic tables. For any other, consumes nothing and returns None."""
    if parser.accept("SHOW", "DYNAMIC"):
        parser.expect("TABLES")
        return syntax.Show("DYNAMIC TABLES")
    if parser.accept("EXPLAIN", "CREATE", "DYNAMIC"):
        return syntax.ExplainDynamicTable(_create_dynamic_table(parser))
    if parser.accept("EXPLAIN", "DYNAMIC") or parser.accept("EXPLAIN", "REFRESH", "DYNAMIC"):
        parser.expect("TABLE")
        return syntax.ExplainDynamicTable(parser.name())
    if parser.accept("CREATE", "DYNAMIC"):
        return _create_dynamic_table(parser)
    if parser.accept("REFRESH", "DYNAMIC"):
        parser.expect("TABLE")
        return syntax.RefreshDynamicTable(parser.name())
    if parser.accept("DROP", "DYNAMIC"):
        parser.expect("TABLE")
        if_exists = parser.accept("IF", "EXISTS")
        return syntax.DropDynamicTable(parser.name(), if_exists)
    return None


def _create_dynamic_table(parser: QueryParser) -> syntax.CreateDynamicTable:
    parser.expect("TABLE")
    if_not_exists = parser.accept("IF", "NOT", "EXISTS")
    name = parser.name()
    freshness = None
    if parser.one_of("FRESHNESS", "AS") == "FRESHNESS":
        freshness = parser.expression()
        parser.expect("AS")
    at, query = parser.token.at, parser.select()
    return syntax.CreateDynamicTable(name, if_not_exists, freshness, query, parser.text_since(at))
