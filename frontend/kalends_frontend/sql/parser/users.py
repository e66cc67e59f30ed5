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
    reader: Parser, options: Callable[[], tuple[Option, ...]]
) -> UserStatement | None:
    """None, with nothing read, for any other statement."""
    if reader.accept("CREATE", "USER"):
        if_not_exists, name = reader.accept("IF", "NOT", "EXISTS"), _user(reader)
        return syntax.CreateUser(
            name, if_not_exists, None if _is_at_end(reader) else _password(reader)
        )
    if reader.accept("ALTER", "USER"):
        return syntax.SetPassword(_user(reader), _password(reader))
    if reader.accept("DROP", "USER"):
        if_exists = reader.accept("IF", "EXISTS")
        return syntax.DropUser(_user(reader), if_exists)
    if reader.accept("CREATE", "TOKEN"):
        reader.expect("FOR")
        return syntax.CreateToken(_user(reader), options())
    if reader.accept("DROP", "TOKEN"):
        if_exists = reader.accept("IF", "EXISTS")
        if reader.token.kind is not TokenKind.STRING:
            problem = "Expected a token's id in single quotes. SHOW TOKENS lists them."
            reader.refuse(SqlSyntaxError(problem))
        return syntax.DropToken(unquote(reader.advance()), if_exists)
    if reader.token.key in ("GRANT", "REVOKE"):
        return _grant(reader, is_revoke=reader.advance().key == "REVOKE")
    if reader.accept("ALTER", "CQ") or reader.accept("ALTER", "CONTINUOUS", "QUERY"):
        return _owner(reader, is_dynamic_table=False)
    if reader.accept("ALTER", "DYNAMIC", "TABLE"):
        return _owner(reader, is_dynamic_table=True)
    return None


def _owner(reader: Parser, *, is_dynamic_table: bool) -> syntax.SetOwner:
    name = reader.name()
    if not reader.accept("OWNER", "TO"):
        reader.fail("OWNER TO", "To change anything else, drop it and create it again.")
    return syntax.SetOwner(is_dynamic_table, name, _user(reader))


def _grant(reader: Parser, *, is_revoke: bool) -> syntax.Grant:
    rights = reader.several(lambda: Right[reader.one_of(*Right.__members__)])
    reader.expect("ON")
    preposition = "FROM" if is_revoke else "TO"
    if reader.peek(2).key == preposition:
        reader.accept("DATABASE")
    database = None if reader.accept("*") else reader.name("a database's name or *")
    reader.expect(preposition)
    return syntax.Grant(functools.reduce(operator.or_, rights), database, _user(reader), is_revoke)


def _user(reader: Parser) -> str:
    if not reader.sees_name():
        problem = "Expected a user's name. If it is not a plain word, put it in double quotes."
        reader.refuse(SqlSyntaxError(problem))
    return reader.name()


def _password(reader: Parser) -> Password:
    reader.accept("WITH")
    is_given = reader.accept("PASSWORD") and reader.token.kind in (
        TokenKind.STRING,
        TokenKind.PLACEHOLDER,
    )
    token = reader.advance() if is_given else reader.token
    if not (is_given and _is_at_end(reader)):
        reader.refuse(
            SqlSyntaxError(
                "Expected PASSWORD '...' or PASSWORD $1 to end the statement. "
                "Write a quote inside a password twice."
            )
        )
    return Password(
        token.at, unquote(token) if token.kind is TokenKind.STRING else int(token.text[1:])
    )


def _is_at_end(reader: Parser) -> bool:
    return reader.peek(int(reader.sees(";"))).kind is TokenKind.END
