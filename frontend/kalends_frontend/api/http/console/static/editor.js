// The SQL editor: a plain text area, so that undo, input methods and screen readers all work,
// over a coloured copy of its text.

import { fill, html } from "./dom.js";
import { session } from "./session.js";
import { coloured, statementAt } from "./sql_text.js";

const MAX_DRAFT_CHARACTERS = 100_000;

export class Editor {
  #copy = html("pre", { "aria-hidden": "true" });
  #area = html("textarea", {
    "aria-label": "SQL",
    placeholder: "SELECT sum(kwh) FROM meter GROUP BY(1mo), site",
    spellcheck: "false",
    autocapitalize: "off",
    oninput: () => this.#changed(),
  });
  element = html("div", { class: "editor" }, html("div", {}, this.#copy, this.#area));

  constructor() {
    this.#area.value = session.draft;
    this.#changed();
  }

  /** What is selected, or else the statement at the caret, as `{sql, start}`. */
  get statement() {
    const { value, selectionStart, selectionEnd } = this.#area;
    const [start, end] =
      selectionStart < selectionEnd ? [selectionStart, selectionEnd] : statementAt(value, selectionStart);
    return { sql: value.slice(start, end), start };
  }

  /** Adds a statement after what is there, and puts the caret in it. */
  append(sql) {
    const before = this.#area.value.trimEnd();
    const [, end] = statementAt(before, before.length);
    const isEnded = end === 0 || before.slice(end).trimStart().startsWith(";");
    const ended = isEnded ? before : `${before.slice(0, end)};${before.slice(end)}`;
    this.#area.value = before.endsWith(sql) ? before : `${ended}\n\n${sql}`.trimStart();
    this.#changed();
    this.moveTo(this.#area.value.length);
  }

  moveTo(position) {
    this.#area.setSelectionRange(position, position);
    this.#area.focus();
  }

  #changed() {
    const text = this.#area.value;
    fill(this.#copy, coloured(text), "\n");
    session.draft = text.length > MAX_DRAFT_CHARACTERS || /password/i.test(text) ? "" : text;
  }
}
