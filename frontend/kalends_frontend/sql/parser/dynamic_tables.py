"""The grammar of the statements about dynamic tables."""

from kalends_frontend.sql import syntax
from kalends_frontend.sql.parser.queries import QueryReader


def dynamic_statement(reader: QueryReader) -> syntax.Statement | None:
    """None, with nothing read, for any other statement."""
    if reader.accept("SHOW", "DYNAMIC"):
        reader.expect("TABLES")
        return syntax.Show("DYNAMIC TABLES")
    if reader.accept("EXPLAIN", "CREATE", "DYNAMIC"):
        return syntax.ExplainDynamicTable(_creation(reader))
    if reader.accept("EXPLAIN", "DYNAMIC") or reader.accept("EXPLAIN", "REFRESH", "DYNAMIC"):
        reader.expect("TABLE")
        return syntax.ExplainDynamicTable(reader.name())
    if reader.accept("CREATE", "DYNAMIC"):
        return _creation(reader)
    if reader.accept("REFRESH", "DYNAMIC"):
        reader.expect("TABLE")
        return syntax.RefreshDynamicTable(reader.name())
    if reader.accept("DROP", "DYNAMIC"):
        reader.expect("TABLE")
        if_exists = reader.accept("IF", "EXISTS")
        return syntax.DropDynamicTable(reader.name(), if_exists)
    return None


def _creation(reader: QueryReader) -> syntax.CreateDynamicTable:
    reader.expect("TABLE")
    if_not_exists, name, freshness = reader.accept("IF", "NOT", "EXISTS"), reader.name(), None
    if reader.one_of("FRESHNESS", "AS") == "FRESHNESS":
        freshness = reader.expression()
        reader.expect("AS")
    at, query = reader.token.at, reader.select()
    return syntax.CreateDynamicTable(name, if_not_exists, freshness, query, reader.text_since(at))
