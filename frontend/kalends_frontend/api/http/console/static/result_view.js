// A statement's answer: its warnings, and then a chart and a table, or a plan.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { funnels } from "./funnel.js";
import { grid } from "./grid.js";
import { timeSeries } from "./series.js";
import { card, empty, notice } from "./widgets.js";
import { counted, grouped } from "./wording.js";

export async function resultView(answer, zone, signal) {
  const warnings = answer.warnings.map((text) => notice("warning", "Warning", text));
  return [warnings, await content(answer, zone, signal)];
}

async function content(answer, zone, signal) {
  const { columns, rows, stats } = answer;
  const took = `${stats.elapsed_ms < 10 ? stats.elapsed_ms.toFixed(1) : grouped(Math.round(stats.elapsed_ms))} ms`;
  if (!columns.length) return notice("good", "Done", `in ${took}`);
  if (columns.length === 1 && columns[0].name === "plan" && columns[0].type === "STRING" && isPlan(rows)) {
    const lines = rows.map(([line]) => line);
    return [funnels(lines), card("Plan", took, html("pre", { tabindex: 0 }, lines.join("\n")))];
  }
  const costs = [
    took,
    stats.rows_read > 0 && `${counted(stats.rows_read, "row")} read`,
    stats.files_total > 0 && `${grouped(stats.files_read)} of ${counted(stats.files_total, "file")}`,
  ];
  const series = await timeSeries(answer, signal);
  return [
    series && chart(series, zone),
    card(
      html("span", { role: "status" }, counted(rows.length, "row")),
      costs.filter(Boolean).join(" · "),
      grid("Result", columns, rows, { showsTypes: true }),
      !rows.length && empty("No rows", `Nothing matches. Times without an offset are read in ${zone}.`),
    ),
  ];
}

/** A user's own column may be called `plan` too. A plan has one root, and all else is indented. */
function isPlan(rows) {
  return rows.length > 1 && rows.slice(1).every(([line]) => /^( {2}|Result: )/.test(line));
}
