// As much of SQL's spelling as it takes to colour it, to find a statement's ends and to quote a name.

import { html } from "./dom.js";

const KEYWORDS = new Set(
  `ADD ALL ALTER ANALYZE AND ANY AS ASC ASOF BEGIN BETWEEN BOUNDARY BY CASE CAST CLOSE COLUMN
  COMPACT CONTINUOUS CQ CQS CREATE CROSS DATABASE DATABASES DEFAULT DELAY DELETE DESC DESCRIBE DISTINCT
  DROP DYNAMIC ELSE END EVERY EXCEPT EXISTS EXPLAIN FALSE FILL FLUSH FOR FRESHNESS FROM FULL
  GRANT GROUP HAVING IF ILIKE IN INNER INSERT INTERSECT INTO IS JOIN KEY KILL LEFT LIKE LIMIT
  NATURAL NOT NULL OF OFFSET ON OR ORDER OUTER OVER PARTITION PASSWORD PRIMARY QUALIFY QUERY RANGE
  REFRESH REOPEN RESAMPLE REVOKE RIGHT SELECT SET SHOW TABLE TABLES TAG THEN TO TOKEN TRUE UNION USER
  USING VALUES WHEN WHERE WINDOW WITH SYSTEM_TIME UNTIL`.split(/\s+/),
);
const TOKEN =
  /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))|(?<string>'[^']*'?)|(?<name>"[^"]*"?|`[^`]*`?)|(?<number>\d[\w.]*)|(?<word>[\p{L}_][\p{L}\d_]*)|(?<space>\s+)|(?<sign>[^])/gu;
const MAX_COLOURED_CHARACTERS = 20_000;

export function coloured(sql) {
  if (sql.length > MAX_COLOURED_CHARACTERS) return sql;
  return tokens(sql).map(({ kind, text }) => {
    const look = kind === "word" && KEYWORDS.has(text.toUpperCase()) ? "keyword" : kind;
    return ["word", "name", "space", "sign"].includes(look) ? text : html("span", { class: `sql-${look}` }, text);
  });
}

export function listing(sql) {
  return html("pre", { tabindex: 0 }, coloured(sql));
}

/** The `[start, end)` of the statement that `position` is in, or else of the nearest before it. */
export function statementAt(sql, position) {
  const words = tokens(sql).filter(({ kind }) => kind !== "space" && kind !== "comment");
  const statements = [];
  let isOpen = false;
  words.forEach(({ text, start }, n) => {
    // A continuous query's body may end with a semicolon of its own.
    if (text === ";" && words[n + 1]?.text.toUpperCase() !== "END") isOpen = false;
    else if (isOpen) statements.at(-1)[1] = start + text.length;
    else isOpen = statements.push([start, start + text.length]) > 0;
  });
  return statements.findLast(([start]) => start <= position) ?? statements[0] ?? [0, 0];
}

export function quoted(name) {
  const isPlain = /^[a-z_][a-z\d_]*$/.test(name) && !KEYWORDS.has(name.toUpperCase());
  return isPlain ? name : `"${name.replaceAll('"', '""')}"`;
}

function tokens(sql) {
  return Array.from(sql.matchAll(TOKEN), ({ 0: text, index: start, groups }) => {
    return { kind: Object.keys(groups).find((kind) => groups[kind]), text, start };
  });
}
