"""PostgreSQL's additions to the grammar of SELECT, each read as a call of a function."""

import re
from typing import ClassVar

from kalends.errors import SemanticError, SqlSyntaxError
from kalends_common.limits import Limits
from kalends_frontend.api.postgres.catalog.functions import OF_THE_SESSION, WITHOUT_BRACKETS
from kalends_frontend.api.postgres.catalog.tables import SCHEMAS, is_catalog_table
from kalends_frontend.sql import syntax
from kalends_frontend.sql.parser.queries import QueryParser
from kalends_frontend.sql.parser.tokens import TokenKind
from kalends_frontend.sql.syntax import Constant, FunctionCall, Node, Operation

_MAX_CHARACTERS = 100_000
_MENTION = re.compile(
    rf"\b(pg_|{'|'.join((*SCHEMAS, *OF_THE_SESSION, 'regclass', 'regtype'))})", re.IGNORECASE
)
_TYPE_WORDS = ("VARYING", "PRECISION", "WITH", "WITHOUT", "TIME", "ZONE")


def parse(text: str, limits: Limits) -> syntax.Select | None:
    """None unless it is a query of the catalog or the session, and of no table of Kalends."""
    if len(text) > _MAX_CHARACTERS or not _MENTION.search(text):
        return None
    reader = _CatalogReader(text, limits)
    if not reader.sees_select():
        return None
    try:
        select = reader.select()
        if reader.token.kind is not TokenKind.END:
            reader.fail("the end of the statement")
    except (SqlSyntaxError, SemanticError):
        if reader.reads_catalog and not reader.other_tables:
            raise
        return None
    return select if reader.reads_catalog and not reader.other_tables else None


class _CatalogReader(QueryParser):
    precedences: ClassVar = {
        **QueryParser.precedences,
        **dict.fromkeys(("&", "OPERATOR"), QueryParser.precedences["||"]),
    }

    def __init__(self, text: str, limits: Limits) -> None:
        super().__init__(text, limits)
        self.reads_catalog = False
        self.other_tables: list[str] = []
        self._named: set[str | None] = set()

    def name(self, what: str = "a name", *, even_reserved: bool = False) -> str:
        is_quoted = self.token.kind is TokenKind.QUOTED
        name = super().name(what, even_reserved=even_reserved)
        return name if is_quoted else name.lower()

    def table_name(self) -> syntax.TableName:
        table = super().table_name()
        if is_catalog_table(table):
            self.reads_catalog = True
        elif table.database or table.name not in self._named:
            self.other_tables.append(table.name)
        return table

    def call(self) -> FunctionCall:
        call = super().call()
        self.reads_catalog |= call.name in OF_THE_SESSION or call.name.startswith("pg_")
        return call

    def _named_query(self) -> syntax.Relation:
        relation = super()._named_query()
        self._named.add(relation.alias)
        return relation

    def _relation(self) -> syntax.Relation | syntax.Join:
        self.accept("LATERAL")
        self._skip_schema_of_function()
        return super()._relation()

    def _operand(self) -> Node:
        at, word = self.token.at, self.token.key.lower()
        if word in WITHOUT_BRACKETS and self.peek().key not in ("(", "."):
            self.reads_catalog = True
            return self._with_suffixes(FunctionCall(self.advance().at, word, ()))
        if self.accept("ARRAY", "["):
            elements = () if self.sees("]") else self.several(self.expression)
            self.expect("]")
            return self._with_suffixes(FunctionCall(at, "array", elements))
        if self.sees("ARRAY", "("):
            self.advance()
            return Operation(at, "array", (syntax.Subquery(at, self.subquery()),))
        self._skip_schema_of_function()
        return self._with_suffixes(super()._operand())

    def _with_suffixes(self, node: Node) -> Node:
        while self.token.key in ("[", ".", "COLLATE"):
            self.descend()
            token = self.advance()
            if token.key == "[":
                node = FunctionCall(token.at, "[]", (node, self.expression()))
                self.expect("]")
            elif token.key == ".":
                node = FunctionCall(token.at, self.name(), (node,))
            else:  # Text has one order here, that of its bytes.
                self._unqualified_name()
        return node

    def _operation(self, left: Node, precedence: int) -> Node:
        if self.token.key not in ("&", "OPERATOR"):
            return super()._operation(left, precedence)
        token = self.advance()
        if token.key == "OPERATOR":
            self.expect("(")
            self.accept("PG_CATALOG", ".")
            token = self.advance()
            self.expect(")")
        return Operation(token.at, token.key, (left, self.expression(precedence + 1)))

    def _any(self, at: int, left: Node, operator: str) -> Node:
        if self.sees_subquery():
            return super()._any(at, left, operator)
        return Operation(
            at, "any", (left, Constant(at, operator), self.in_brackets(self.expression))
        )

    def _cast_to(self, at: int, operand: Node, *, or_null: bool = False) -> Node:
        name = self._unqualified_name()
        self.reads_catalog |= name in ("regclass", "regtype")
        while self.token.key in _TYPE_WORDS:
            self.advance()
        if self.sees("("):
            self.in_brackets(lambda: self.several(self.expression))
        if self.accept("[", "]"):
            name += "[]"
        return self._with_suffixes(Operation(at, "::", (operand, Constant(at, name))))

    def _arguments(self, function: str) -> tuple[Node, ...]:
        if function == "trim" and self.accept("BOTH"):
            characters = self.expression()
            self.expect("FROM")
            return self.expression(), characters
        arguments, at = super()._arguments(function), self.token.at
        if not (order := self.order_items()):
            return arguments
        return *arguments, Operation(at, "order by", tuple(map(_sort_key, order)))

    def _skip_schema_of_function(self) -> None:
        if self.token.key.lower() in SCHEMAS and (self.peek().key, self.peek(3).key) == (".", "("):
            self.reads_catalog = self.accept(self.token.key, ".")

    def _unqualified_name(self) -> str:
        name = self.name("a name", even_reserved=True)
        return self.name("a name", even_reserved=True) if self.accept(".") else name


def _sort_key(item: syntax.OrderItem) -> Node:
    return Operation(item.key.at, "desc" if item.descending else "asc", (item.key,))
