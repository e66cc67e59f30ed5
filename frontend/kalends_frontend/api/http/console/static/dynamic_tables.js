// The dynamic tables of the session's database, and how one is kept fresh.

import { grid } from "./grid.js";
import { records } from "./server.js";
import { listing } from "./sql_text.js";
import { stateBadge } from "./system_grid.js";
import { card, complaint, empty, facts, link, notice } from "./widgets.js";
import { span } from "./wording.js";

const COLUMNS = [
  ...["Name", "State", "Refresh", "Freshness", "Last refresh"].map((name) => ({ name, type: "STRING" })),
  { name: "Lag", type: "BIGINT" },
  { name: "Last error", type: "STRING" },
];
const EXAMPLE = "CREATE DYNAMIC TABLE totals AS SELECT site, sum(kwh) FROM meter GROUP BY site";

export async function dynamicTables(chosen, signal) {
  const tables = await records("SELECT * FROM system.dynamic_tables ORDER BY name", { signal });
  if (!tables.length) {
    const advice = "One keeps the result of a query fresh as its sources change.";
    return card("Dynamic tables", null, empty("None yet", advice, listing(EXAMPLE)));
  }
  const table = tables.find(({ name }) => name === chosen) ?? tables[0];
  const rows = tables.map((each) => row(each, table));
  return [card("Dynamic tables", null, grid("Dynamic tables", COLUMNS, rows)), details(table)];
}

function row(table, chosen) {
  return [
    link("rollups", table.name, { "aria-current": table === chosen && "true" }),
    stateBadge(table.state),
    table.refresh_mode,
    table.freshness,
    table.last_refresh?.replace(/\.\d+/, "") ?? null,
    table.lag_ms && span(Number(table.lag_ms)),
    complaint(table.last_error),
  ];
}

function details(table) {
  return card(
    table.name,
    stateBadge(table.state),
    table.last_error && notice("bad", "Last error", table.last_error),
    facts({
      Sources: table.sources,
      Key: table.key,
      Zone: table.time_zone,
      Refresh: `${table.refresh_mode}, because ${table.reason}`,
    }),
    listing(table.query),
  );
}
