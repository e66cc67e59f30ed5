"""Puts a dynamic table into a state, with only what the leader's schedulers read of one."""

from dataclasses import replace

from kalends_common.catalog.dynamic import DynamicTable, Key
from kalends_confignode.state import derived
from tests.confignode.commands import table


def add_dynamic_table(log, name, source="raw", is_filled=True):
    dynamic = DynamicTable("", "UTC", "", (2,), (), Key.NONE, True, "", is_filled=is_filled)
    made = replace(log.create_table(table(name)), dynamic=dynamic, freshness_ms=5_000)
    derived.attach(log.state, made, name, (log.table(source).id,), is_new=True)
