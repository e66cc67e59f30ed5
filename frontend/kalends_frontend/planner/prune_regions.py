"""Asks only the regions that a scan's shard key can hash to."""

import itertools
import math

import pyarrow as pa

from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import TIME, Table
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, Value, columns_of
from kalends_common.writes.rows import Rows
from kalends_frontend.cluster.sharding import Sharding

# More keys than this reach every region anyway.
_MAX_KEYS = 1_024

_SHARDING = Sharding()


def regions_for(
    table: Table, condition: Expression | None, catalog: Catalog
) -> frozenset[int] | None:
    """Those that can hold a series which meets the condition. None if any can."""
    regions = catalog.databases[table.database].regions_of(table)
    if condition is None or len(regions) == 1:
        return None
    key = [table.by_name[name] for name in table.shard_key] or table.tags
    if len(key) > len(columns_of(condition)):
        return None
    choices = [values for tag in key if (values := _values(condition, tag.name)) is not None]
    if not key or len(choices) < len(key) or not 0 < math.prod(map(len, choices)) <= _MAX_KEYS:
        return None
    tags = zip(key, zip(*itertools.product(*choices), strict=True), strict=True)
    columns = {tag.name: pa.array(values, tag.type.arrow) for tag, values in tags}
    columns[TIME] = pa.repeat(0, len(columns[key[0].name]))
    homes = _SHARDING.split(table, regions, Rows.from_columns(table, columns))
    return frozenset(region.id for region, _ in homes)


def _values(condition: Expression, tag: str) -> set[Value] | None:
    """The only values of the tag for which the condition can hold, if it names them."""
    match condition:
        case Call("is null", (Ref(name),)) if name == tag:
            return {None}
        case Call("=", (Literal(value), Ref(name))) if name == tag:
            return {value}
        case Call("=" | "in", (Ref(name), *choices)) if name == tag:
            literals = [choice for choice in choices if isinstance(choice, Literal)]
            return {each.value for each in literals} if len(literals) == len(choices) else None
        case Call("and" | "or" as function, operands):
            known = [values for each in operands if (values := _values(each, tag)) is not None]
            if function == "and":
                return set.intersection(*known) if known else None
            return set.union(*known) if len(known) == len(operands) else None
    return None
