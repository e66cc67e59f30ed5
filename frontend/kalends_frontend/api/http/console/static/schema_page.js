// The tables of the session's database, and the columns, options and files of one.

import { fill, html } from "./dom.js";
import { grid } from "./grid.js";
import { tryOut } from "./query_page.js";
import { records } from "./server.js";
import { session } from "./session.js";
import { listing, quoted } from "./sql_text.js";
import { badge, card, empty, facts, failure, link, stack } from "./widgets.js";
import { bytes, counted } from "./wording.js";

const MAX_LISTED = 500;
const TONES = { time: "warning", tag: "accent", key: "accent", field: "plain" };
const COLUMNS = ["Column", "Type", "Kind"].map((name) => ({ name, type: "STRING" }));

let sought = "";

export async function schemaPage(chosen, signal) {
  const sql = "SELECT * FROM system.tables WHERE database = $1 ORDER BY name";
  const tables = await records(sql, { params: [session.database], signal });
  if (!tables.length) {
    const example = listing("CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh DECIMAL(12,3))");
    const advice = "Load a file with kalends import, send line protocol to /write, or create one:";
    return html("div", { class: "card" }, empty(`${session.database} has no tables yet`, advice, example));
  }
  const table = tables.find(({ name }) => name === chosen) ?? tables[0];
  return html("div", { class: "split" }, chooser(tables, table), await details(table, signal).catch(failure));
}

function chooser(tables, table) {
  const choices = html("nav", { class: "choices", "aria-label": "Tables" });
  const label = `Find among ${counted(tables.length, "table")}`;
  const search = html("input", { type: "search", value: sought, placeholder: label, "aria-label": label, oninput: list });

  function list() {
    sought = search.value;
    const found = tables.filter(({ name }) => name.toLowerCase().includes(sought.toLowerCase()));
    const links = found.slice(0, MAX_LISTED).map(({ name }) =>
      link("schema", name, { title: name, "aria-current": name === table.name && "true" }),
    );
    const remark = found.length > MAX_LISTED ? "Type to find the others." : !found.length && "None has that in its name.";
    fill(choices, links, remark && html("p", { class: "padded quiet" }, remark));
  }

  list();
  return html("section", { class: "card" }, html("header", {}, search), choices);
}

async function details(table, signal) {
  const name = quoted(table.name);
  const [columns, [{ statement }], [files]] = await Promise.all([
    records(`DESCRIBE ${name}`, { signal }),
    records(`SHOW CREATE TABLE ${name}`, { signal }),
    // The catalog can be read with a datanode down, though its files cannot.
    records(`SELECT count(*) AS count, sum(size_bytes) AS size FROM system.files WHERE "table" = $1`, {
      params: [table.name],
      signal,
    }).catch(() => [null]),
  ]);
  const hasTime = columns.some(({ kind }) => kind === "time");
  const preview = `SELECT * FROM ${name}${hasTime ? " ORDER BY time DESC" : ""} LIMIT 100`;
  const options = facts({
    "Shard duration": table.shard_duration,
    "Shard key": table.shard_key,
    "Keeps rows": table.ttl ?? "for ever",
    "Written by": table.written_by && link("rollups", table.written_by),
    "Flushed": files && `${bytes(Number(files.size))} in ${counted(files.count, "file")}`,
  });
  const rows = columns.map((column) => [column.name, html("code", {}, column.type), badge(column.kind, TONES[column.kind])]);
  const button = html("button", { onclick: () => tryOut(preview) }, hasTime ? "Show the newest rows" : "Show rows");
  return stack(card(table.name, button, options, grid("Columns", COLUMNS, rows)), card("Definition", null, listing(statement)));
}
