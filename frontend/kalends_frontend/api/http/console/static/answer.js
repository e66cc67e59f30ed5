// Reads the JSON of a result. Every cell stays the server's own text, or null: `JSON.parse` would
// round a BIGINT past 2^53, and would block the page for as long as a million rows take.

import { breathe } from "./dom.js";

// Inside a JSON string every quote follows a backslash, so this cannot be part of a column's name.
const ROWS = ',"rows":[';
const CELL = /"[^"\\]*(?:\\.[^"\\]*)*"|[^,\]]+/y;
const CELLS_AT_ONCE = 20_000;

/** Gives `{columns, rows, warnings, stats}`. */
export async function readAnswer(text, signal) {
  const head = text.indexOf(ROWS);
  const { columns } = JSON.parse(`${text.slice(0, head)}}`);
  const rowsAtOnce = Math.ceil(CELLS_AT_ONCE / columns.length);
  const rows = [];
  let at = head + ROWS.length;
  while (text[at] === "[") {
    const row = columns.map(() => {
      CELL.lastIndex = at + 1;
      const [cell] = CELL.exec(text);
      at = CELL.lastIndex;
      return cell === "null" ? null : cell[0] === '"' ? JSON.parse(cell) : cell;
    });
    at += text[at + 1] === "," ? "],".length : "]".length;
    if (rows.push(row) % rowsAtOnce === 0) {
      await breathe();
      signal?.throwIfAborted();
    }
  }
  return { columns, rows, ...JSON.parse(`{${text.slice(at + "],".length)}`) };
}

export function isNumeric({ type }) {
  return /^(U?BIGINT|DOUBLE|DECIMAL)/.test(type);
}
