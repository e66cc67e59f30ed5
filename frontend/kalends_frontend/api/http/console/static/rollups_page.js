// The continuous queries of the session's database, the next runs of one, and its dynamic tables.

import { dynamicTables } from "./dynamic_tables.js";
import { grid } from "./grid.js";
import { instant } from "./series.js";
import { records, run } from "./server.js";
import { listing } from "./sql_text.js";
import { stateBadge, systemGrid } from "./system_grid.js";
import { badge, card, complaint, empty, facts, failure, link, notice, stack, tiles } from "./widgets.js";
import { grouped, span } from "./wording.js";

const NEXT_RUNS = 5;
const COLUMNS = [
  ...["Name", "State", "Into", "Every", "Next run"].map((name) => ({ name, type: "STRING" })),
  ...["Lag", "Dirty windows"].map((name) => ({ name, type: "BIGINT" })),
  { name: "Last error", type: "STRING" },
];
const EXAMPLE = `CREATE CQ bill BEGIN
  SELECT sum(kwh) AS kwh INTO monthly FROM meter GROUP BY(1mo), site
END`;

export async function rollupsPage(chosen, signal) {
  const [queries, dynamic] = await Promise.all([
    records("SELECT *, now() AS now FROM system.continuous_queries ORDER BY name", { signal }),
    dynamicTables(chosen, signal).catch(failure),
  ]);
  if (!queries.length) {
    const advice = "One fills a table on a calendar's schedule, and repairs it when rows come late.";
    return stack(card("Continuous queries", null, empty("None yet", advice, listing(EXAMPLE))), dynamic);
  }
  const query = queries.find(({ name }) => name === chosen) ?? queries[0];
  return stack(
    headlines(queries),
    card("Continuous queries", null, grid("Continuous queries", COLUMNS, queries.map((each) => row(each, query)))),
    await details(query, signal),
    dynamic,
  );
}

/** How long its next run has been due, by the server's clock. */
function lagMs({ now, next_run }) {
  return Math.max(0, instant(now) - instant(next_run)) || 0;
}

function headlines(queries) {
  const failing = queries.filter((query) => query.last_error).length;
  const dirty = queries.reduce((sum, query) => sum + Number(query.dirty_windows), 0);
  return tiles(
    ["Continuous queries", grouped(queries.length)],
    ["Failing", grouped(failing), failing > 0 && "bad"],
    ["Longest lag", span(queries.reduce((most, query) => Math.max(most, lagMs(query)), 0))],
    ["Dirty windows", grouped(dirty), dirty > 0 && "warning"],
  );
}

function row(query, chosen) {
  return [
    link("rollups", query.name, { "aria-current": query === chosen && "true" }),
    stateBadge(query.state),
    link("schema", query.target),
    query.every,
    query.next_run,
    span(lagMs(query)),
    Number(query.dirty_windows) ? badge(grouped(query.dirty_windows), "warning") : query.dirty_windows,
    complaint(query.last_error),
  ];
}

async function details(query, signal) {
  const sql = `
    SELECT execution_time AS next_runs, start_time AS window_start, end_time AS window_end
    FROM cq_schedule($1, ${BigInt(query.next_index)}, ${NEXT_RUNS}) ORDER BY n`;
  const runs = await run(sql, { params: [query.name], signal }).then((answer) => systemGrid("Next runs", answer), failure);
  return card(
    query.name,
    stateBadge(query.state),
    query.last_error && notice("bad", "Last error", query.last_error),
    facts({
      "Every": query.every,
      "Window": `from ${query.start_offset} to ${query.end_offset} before each run`,
      "Zone": query.time_zone,
      "When behind": query.timeout_policy,
      "Last success": query.last_success?.replace(/\.\d+/, "") ?? "never",
      "Closed until": query.closed_until,
      "Late rows not applied": grouped(query.unapplied_late_rows),
      "Of those, past their TTL": grouped(query.expired_late_rows),
    }),
    listing(query.query),
    runs,
  );
}
