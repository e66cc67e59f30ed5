// A table, a page at a time, so that what it costs to draw does not grow with its rows.

import { isNumeric } from "./answer.js";
import { fill, html } from "./dom.js";
import { grouped, shortened } from "./wording.js";

const MAX_PAGE_ROWS = 200;
const MAX_PAGE_CELLS = 5_000;
const MAX_CELL_CHARACTERS = 120;

/** A column is `{name, type}`, and a cell is text, null or an element. */
export function grid(label, columns, rows, { showsTypes = false } = {}) {
  const pageRows = Math.min(MAX_PAGE_ROWS, Math.ceil(MAX_PAGE_CELLS / columns.length));
  const lastPage = Math.max(0, Math.ceil(rows.length / pageRows) - 1);
  const classes = columns.map((column) => isNumeric(column) && "numeric");
  const headings = columns.map(({ name, type }, n) =>
    html("th", { scope: "col", class: classes[n] }, name, showsTypes && html("small", {}, type)),
  );
  // Spare width goes to a last, empty column, so that a few values stay near one another.
  const filler = (tag) => showsTypes && html(tag, { class: "filler", "aria-hidden": "true" });
  const body = html("tbody", {});
  const table = html("table", {}, html("thead", {}, html("tr", {}, headings, filler("th"))), body);
  const scroller = html("div", { class: "grid", role: "region", "aria-label": label, tabindex: 0 }, table);
  const place = html("span", { class: "quiet", role: "status" });
  let page = 0;

  const moves = [["First", () => 0], ["Previous", () => page - 1], ["Next", () => page + 1], ["Last", () => lastPage]];
  const leadsAway = (target) => target !== page && target >= 0 && target <= lastPage;
  const buttons = moves.map(([name, target]) =>
    html("button", { onclick: () => leadsAway(target()) && turnTo(target()) }, name),
  );

  function turnTo(target) {
    page = target;
    const first = page * pageRows;
    const shown = rows.slice(first, first + pageRows);
    const cells = (row) => row.map((value, n) => html("td", { class: classes[n] }, cell(value, showsTypes)));
    fill(body, shown.map((row) => html("tr", {}, cells(row), filler("td"))));
    place.textContent = `Rows ${grouped(first + 1)} to ${grouped(first + shown.length)} of ${grouped(rows.length)}`;
    buttons.forEach((button, n) => (button.ariaDisabled = !leadsAway(moves[n][1]())));
    scroller.scrollTop = 0;
    noteMove();
  }

  function noteMove() {
    scroller.toggleAttribute("data-moved", page + scroller.scrollTop + scroller.scrollLeft > 0);
  }

  scroller.addEventListener("scroll", noteMove);
  turnTo(0);
  return [scroller, lastPage > 0 && html("div", { class: "pager" }, place, html("div", { class: "row" }, buttons))];
}

function cell(value, spellsNull) {
  if (value === null) return html("span", { class: "null" }, spellsNull ? "NULL" : "–");
  if (typeof value !== "string" || value.length <= MAX_CELL_CHARACTERS) return value;
  const whole = html("div", {});
  const summary = html("summary", {}, shortened(value, MAX_CELL_CHARACTERS / 3));
  return html("details", { ontoggle: () => fill(whole, value) }, summary, whole);
}
