"""The catalog's tables. A row gives only the values that differ from its columns' defaults."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from kalends_frontend.api.postgres.catalog.view import CATALOG_OID, OWNER_OID, View, oid_of
from kalends_frontend.api.postgres.protocol import wire_types
from kalends_frontend.ingest.schema.constraints import spelled_default
from kalends_frontend.sql.syntax import TableName

SCHEMAS = ("pg_catalog", "information_schema")

Record: TypeAlias = Mapping[Any, Any]
_Lister: TypeAlias = Callable[[View], Iterable[Record]]

CLASS_OID = 1259
_HEAP_OID, _TABLESPACE_OID, _UTF8 = 2, 1663, 6

# What Kalends has none of. Each has any column that a query names.
_EMPTY = """
    pg_aggregate pg_auth_members pg_available_extensions pg_cast pg_collation
    pg_constraint pg_conversion pg_db_role_setting pg_default_acl pg_depend pg_enum
    pg_event_trigger pg_extension pg_foreign_data_wrapper pg_foreign_server pg_foreign_table
    pg_index pg_indexes pg_inherits pg_language pg_matviews pg_opclass pg_operator pg_opfamily
    pg_partitioned_table pg_policies pg_policy pg_proc pg_publication pg_publication_namespace
    pg_publication_rel pg_range pg_rewrite pg_rules pg_seclabel pg_sequence pg_sequences
    pg_shdescription pg_statistic_ext pg_subscription pg_trigger pg_views
"""
_EMPTY_STANDARD = """
    check_constraints constraint_column_usage key_column_usage parameters referential_constraints
    routines sequences table_constraints triggers views
"""


class CatalogTable(NamedTuple):
    defaults: Mapping[str, Any]
    """By column. A column has its default's type; `int` is NULL for one of numbers."""
    rows: _Lister


TABLES = {
    f"{schema}.{name}": CatalogTable({}, lambda _: ())
    for schema, listed in zip(SCHEMAS, (_EMPTY, _EMPTY_STANDARD), strict=True)
    for name in listed.split()
}


def qualified(name: TableName) -> str:
    return f"{name.database or SCHEMAS[0]}.{name.name}"


def is_catalog_table(name: TableName) -> bool:
    return name.database in SCHEMAS or qualified(name) in TABLES


def _table(
    name: str, /, texts: str = "", numbers: str = "", flags: str = "", **others: Any
) -> Callable[[_Lister], None]:
    """Unless a row says otherwise, texts are NULL, numbers 0 and flags false."""
    defaults: dict[str, Any] = {
        **dict.fromkeys(texts.split()),
        **dict.fromkeys(numbers.split(), 0),
        **dict.fromkeys(flags.split(), False),
    }

    def register(rows: _Lister) -> None:
        TABLES[name if "." in name else f"pg_catalog.{name}"] = CatalogTable(
            defaults | others, rows
        )

    return register


@_table("pg_namespace", "nspname nspacl", "oid", nspowner=OWNER_OID)
def _namespaces(view: View) -> Iterator[Record]:
    for name, oid in {"pg_catalog": CATALOG_OID, **view.schemas}.items():
        yield {"oid": oid, "nspname": name}


@_table(
    "pg_database",
    "datname daticulocale datacl",
    "oid",
    "datistemplate",
    datdba=OWNER_OID,
    encoding=_UTF8,
    datlocprovider="c",
    datcollate="C",
    datctype="C",
    datallowconn=True,
    datconnlimit=-1,
    dattablespace=_TABLESPACE_OID,
)
def _databases(view: View) -> Iterator[Record]:
    return ({"oid": oid_of(each), "datname": each.name} for each in view.databases)


@_table(
    "pg_class",
    "relname relacl reloptions relpartbound",
    "oid relnamespace reltype reloftype relfilenode reltablespace relpages relallvisible "
    "reltoastrelid relnatts relchecks",
    "relhasindex relisshared relhasrules relhastriggers relhassubclass relrowsecurity "
    "relforcerowsecurity relispartition",
    relowner=OWNER_OID,
    relam=_HEAP_OID,
    reltuples=-1.0,
    relkind="r",
    relpersistence="p",
    relreplident="d",
    relispopulated=True,
)
def _classes(view: View) -> Iterator[Record]:
    for oid, table in view.relations.items():
        schema, width = view.schemas[table.database], len(table.visible)
        yield {"oid": oid, "relname": table.name, "relnamespace": schema, "relnatts": width}


@_table(
    "pg_attribute",
    "attname attacl attoptions attfdwoptions",
    "attrelid attnum atttypid atttypmod attlen attndims attinhcount attcollation",
    "attnotnull atthasdef atthasmissing attisdropped",
    attidentity="",
    attgenerated="",
    attcompression="",
    attstorage="p",
    attstattarget=-1,
    attislocal=True,
)
def _attributes(view: View) -> Iterator[Record]:
    for oid, table in view.relations.items():
        for number, column in enumerate(table.visible.values(), 1):
            wire = wire_types.of(column.type)
            yield {
                "attrelid": oid,
                "attnum": number,
                "attname": column.name,
                "atttypid": wire.oid,
                "atttypmod": wire_types.modifier_of(column.type),
                "attlen": wire.size,
                "attnotnull": not column.is_nullable,
                "atthasdef": column.has_default,
            }


@_table("pg_attrdef", "adbin", "oid adrelid adnum")
def _defaults(view: View) -> Iterator[Record]:
    for oid, table in view.relations.items():
        for number, column in enumerate(table.visible.values(), 1):
            if text := spelled_default(column, view.database.calendar):
                yield {"adrelid": oid, "adnum": number, "adbin": text}


@_table("pg_description", "description", "objoid objsubid", classoid=CLASS_OID)
def _descriptions(view: View) -> Iterator[Record]:
    for oid, table in view.relations.items():
        for number, column in enumerate(table.visible.values(), 1):
            yield {"objoid": oid, "objsubid": number, "description": column.kind}


@_table(
    "pg_type",
    "typname typcategory typinput typreceive typdefault typacl",
    "oid typrelid typelem typarray typbasetype typndims typcollation",
    "typnotnull typbyval typispreferred",
    typnamespace=CATALOG_OID,
    typowner=OWNER_OID,
    typlen=-1,
    typtypmod=-1,
    typtype="b",
    typdelim=",",
    typstorage="p",
    typisdefined=True,
)
def _types(view: View) -> Iterator[Record]:
    for wire in wire_types.ALL:
        plain = {"typname": wire.name, "typinput": f"{wire.name}in", "typcategory": wire.category}
        yield {"oid": wire.oid, "typlen": wire.size, "typarray": wire.array_oid, **plain}
        array = {"typname": f"_{wire.name}", "typinput": "array_in", "typcategory": "A"}
        yield {"oid": wire.array_oid, "typelem": wire.oid, **array}


@_table("pg_am", oid=_HEAP_OID, amname="kalends", amtype="t")
def _access_methods(view: View) -> Iterator[Record]:
    yield {}


@_table("pg_tablespace", "spcacl spcoptions", "oid", spcname="pg_default", spcowner=OWNER_OID)
def _tablespaces(view: View) -> Iterator[Record]:
    yield {"oid": _TABLESPACE_OID}


@_table(
    "pg_roles",
    "rolname rolvaliduntil rolconfig",
    flags="rolsuper rolcreaterole rolcreatedb rolreplication rolbypassrls",
    oid=OWNER_OID,
    rolinherit=True,
    rolcanlogin=True,
    rolconnlimit=-1,
)
def _roles(view: View) -> Iterator[Record]:
    """Nothing has an owner in Kalends, so the session's user stands in for one."""
    yield {"rolname": view.user}


@_table("pg_user", "usename", flags="usecreatedb usesuper", usesysid=OWNER_OID)
def _users(view: View) -> Iterator[Record]:
    yield {"usename": view.user}


@_table("pg_settings", "name setting unit boot_val", source="session", context="user")
def _settings(view: View) -> Iterator[Record]:
    return ({"name": name, "setting": value} for name, value in sorted(view.variables.items()))


@_table(
    "pg_tables",
    "schemaname tablename tableowner tablespace",
    flags="hasindexes hasrules hastriggers",
)
def _tables(view: View) -> Iterator[Record]:
    for table in view.relations.values():
        yield {"schemaname": table.database, "tablename": table.name, "tableowner": view.user}


@_table("information_schema.schemata", "catalog_name schema_name schema_owner")
def _standard_schemas(view: View) -> Iterator[Record]:
    for name in view.schemas:
        yield {"catalog_name": view.database.name, "schema_name": name, "schema_owner": view.user}


@_table(
    "information_schema.tables", "table_catalog table_schema table_name", table_type="BASE TABLE"
)
def _standard_tables(view: View) -> Iterator[Record]:
    for table in view.relations.values():
        yield _standard_name(view, table.database, table.name)


@_table(
    "information_schema.columns",
    "table_catalog table_schema table_name column_name data_type is_nullable "
    "column_default udt_name",
    "ordinal_position",
    numeric_precision=int,
    numeric_scale=int,
    character_maximum_length=int,
    datetime_precision=int,
    udt_schema="pg_catalog",
    is_identity="NO",
    is_generated="NEVER",
)
def _standard_columns(view: View) -> Iterator[Record]:
    for table in view.relations.values():
        for number, column in enumerate(table.visible.values(), 1):
            wire, digits = wire_types.of(column.type), column.type.digits
            yield {
                **_standard_name(view, table.database, table.name),
                "column_name": column.name,
                "ordinal_position": number,
                "data_type": wire.sql_name,
                "udt_name": wire.name,
                "is_nullable": "YES" if column.is_nullable else "NO",
                "column_default": spelled_default(column, view.database.calendar),
                "numeric_precision": digits or None,
                "numeric_scale": column.type.scale if digits else None,
            }


def _standard_name(view: View, schema: str, table: str) -> Record:
    return {"table_catalog": view.database.name, "table_schema": schema, "table_name": table}
