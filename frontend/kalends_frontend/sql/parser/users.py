"""The grammar of users, tokens and grants. No error repeats what may be part of a password."""

import functools
import operator
from collections.abc import Callable

from kalends.errors import SqlSyntaxError
from kalends_common.catalog.users import Right
from kalends_frontend.sql import syntax
from kalends_frontend.sql.parser.base import Parser
from kalends_frontend.sql.parser.tokens import TokenKind, unquote
from kalends_frontend.sql.syntax import Option, Password, UserStatement


def user_statement(
    parser: Parser, options: Callable[[], tuple[Option, ...]]
) -> UserStatement | None:
    """Parses a statement about users. For any other, consumes nothing and returns None.

    `options` parses a `WITH (name = value)` clause.
    """
    if parser.accept("CREATE", "USER"):
        if_not_exists, name = parser.accept("IF", "NOT", "EXISTS"), user_name(parser)
        return syntax.CreateUser(
            name, if_not_exists, None if _is_at_end(parser) else _password(parser)
        )
    if parser.accept("ALTER", "USER"):
        return syntax.SetPassword(user_name(parser), _password(parser))
    if parser.accept("DROP", "USER"):
        if_exists = parser.accept("IF", "EXISTS")
        return syntax.DropUser(user_name(parser), if_exists)
    if parser.accept("CREATE", "TOKEN"):
        parser.expect("FOR")
        return syntax.CreateToken(user_name(parser), options())
    if parser.accept("DROP", "TOKEN"):
        if_exists = parser.accept("IF", "EXISTS")
        if parser.token.kind is not TokenKind.STRING:
            problem = "Expected a token's id in single quotes. SHOW TOKENS lists them."
            parser.refuse(SqlSyntaxError(problem))
        return syntax.DropToken(unquote(parser.advance()), if_exists)
    if parser.token.key in ("GRANT", "REVOKE"):
        return _grant(parser, is_revoke=parser.advance().key == "REVOKE")
    if parser.accept("ALTER", "DYNAMIC", "TABLE"):
        name = parser.name()
        if not parser.accept("OWNER", "TO"):
            parser.fail("OWNER TO", "To change anything else, drop it and create it again.")
        return syntax.SetOwner(is_dynamic_table=True, name=name, user=user_name(parser))
    return None


def _grant(parser: Parser, *, is_revoke: bool) -> syntax.Grant:
    rights = parser.several(lambda: Right[parser.one_of(*Right.__members__)])
    parser.expect("ON")
    preposition = "FROM" if is_revoke else "TO"
    if parser.peek(2).key == preposition:
        parser.accept("DATABASE")
    database = None if parser.accept("*") else parser.name("a database's name or *")
    parser.expect(preposition)
    return syntax.Grant(
        functools.reduce(operator.or_, rights), database, user_name(parser), is_revoke
    )


def user_name(parser: Parser) -> str:
    if not parser.sees_name():
        problem = "Expected a user's name. If it is not a plain word, put it in double quotes."
        parser.refuse(SqlSyntaxError(problem))
    return parser.name()


def _password(parser: Parser) -> Password:
    parser.accept("WITH")
    is_given = parser.accept("PASSWORD") and parser.token.kind in (
        TokenKind.STRING,
        TokenKind.PLACEHOLDER,
    )
    token = parser.advance() if is_given else parser.token
    if not (is_given and _is_at_end(parser)):
        parser.refuse(
            SqlSyntaxError(
                "Expected PASSWORD '...' or PASSWORD $1 to end the statement. "
                "Write a quote inside a password twice."
            )
        )
    return Password(
        token.at, unquote(token) if token.kind is TokenKind.STRING else int(token.text[1:])
    )


def _is_at_end(parser: Parser) -> bool:
    token = parser.peek() if parser.sees(";") else parser.token
    return token.kind is TokenKind.END
