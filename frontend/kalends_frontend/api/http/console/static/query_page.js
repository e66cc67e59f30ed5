// The editor and the result of its last statement. Both outlast a visit to another page.

import { fill, html } from "./dom.js";
import { Editor } from "./editor.js";
import { resultView } from "./result_view.js";
import { run } from "./server.js";
import { sessionZone } from "./session.js";
import { loadDatabases } from "./session_bar.js";
import { empty, failure, notice, stack } from "./widgets.js";

const STARTERS = ["SHOW TABLES", "SHOW CQS", "SHOW NODES"];
const MODIFIER = /Mac|iP/.test(navigator.platform) ? "⌘" : "Ctrl";

const editor = new Editor();
const output = html("div", { class: "stack", id: "output" }, welcome());
const stop = button("Stop", "Esc", () => running?.abort(), { hidden: "" });
const toolbar = html(
  "footer",
  {},
  html(
    "div",
    { class: "row" },
    button("Run", `${MODIFIER} Enter`, () => execute(), { class: "primary" }),
    button("Analyze", `${MODIFIER} Shift Enter`, () => execute({ analyzes: true })),
    stop,
  ),
  html("span", { class: "quiet" }, "Runs the selection, or the statement at the caret."),
);
const page = stack(html("section", { class: "card" }, editor.element, toolbar), output);
let running = null;

addEventListener("keydown", (event) => {
  if (!page.isConnected || event.repeat || event.target.closest("dialog")) return;
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    execute({ analyzes: event.shiftKey });
  }
});

export function queryPage() {
  return page;
}

/** Comes to this page, and runs a statement that the console wrote. */
export function tryOut(sql) {
  location.hash = "#/query";
  editor.append(sql);
  execute();
}

async function execute({ analyzes = false } = {}) {
  const { sql, start } = editor.statement;
  if (!sql.trim()) return editor.moveTo(start);
  const prefix = analyzes && !/^\s*EXPLAIN\b/i.test(sql) ? "EXPLAIN ANALYZE " : "";
  running?.abort();
  const mine = (running = new AbortController());
  const { signal } = mine;
  const zone = sessionZone();
  stop.hidden = false;
  fill(output, html("div", { class: "card empty waiting", role: "status" }, "Running"));
  let view;
  try {
    const answer = await run(prefix + sql, { signal });
    view = await resultView(answer, zone, signal);
    // The statement has worked, whether or not the list can be had.
    if (!answer.columns.length && /\bDATABASE\b/i.test(sql)) await loadDatabases().catch(() => {});
  } catch (error) {
    view = signal.aborted ? stopped() : [failure(error), excerpt(error, prefix + sql, start - prefix.length)];
  }
  if (running !== mine) return;
  running = null;
  stop.hidden = true;
  fill(output, view);
}

/** The line that an error names, with a mark under its place. */
function excerpt({ message }, sql, start) {
  const [, line, column] = /^At line (\d+), column (\d+)/.exec(message) ?? [];
  const lines = sql.split("\n");
  if (!lines[line - 1]) return null;
  const characters = [...lines[line - 1]];
  const before = characters.slice(0, column - 1).join("");
  const position = start + [...lines.slice(0, line - 1), before].join("\n").length;
  const rest = characters.slice(column - 1, column + 79).join("");
  const [word] = /^(?:[\p{L}\d_]+|.?)/u.exec(rest);
  const text = html("pre", {}, before.slice(-80), html("mark", {}, word || " "), rest.slice(word.length));
  const go = html("button", { onclick: () => editor.moveTo(Math.max(0, position)) }, "Go there");
  return html("div", { class: "card padded excerpt" }, text, go);
}

function stopped() {
  return notice("plain", "Stopped", "A statement that changes data may have done so already.");
}

function welcome() {
  const starters = STARTERS.map((sql) => html("button", { onclick: () => tryOut(sql) }, html("code", {}, sql)));
  const advice = "A result with a time and a number is also drawn as a chart. Analyze shows how much of a table a query skips.";
  return html("div", { class: "card" }, empty("Run a query", advice, html("div", { class: "row" }, starters)));
}

function button(name, keys, onclick, attributes = {}) {
  return html("button", { onclick, ...attributes }, name, html("kbd", { "aria-hidden": "true" }, keys));
}
