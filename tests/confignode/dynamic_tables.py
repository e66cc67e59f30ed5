"""Puts a dynamic table into a state, with only what the leader's schedulers read of one."""

from kalends_common.catalog.kinds import DynamicTable, Key
from kalends_confignode.state import derived
from tests.confignode.commands import table


def add_dynamic_table(log, name, source="raw", is_filled=True, freshness_ms=5_000):
    sources = (log.table(source).binding(),)
    kind = DynamicTable(
        "", "UTC", "", sources, (), Key.NONE, True, "", freshness_ms, is_filled=is_filled
    )
    derived.attach(log.state, log.create_table(table(name)), kind, is_new=True)
