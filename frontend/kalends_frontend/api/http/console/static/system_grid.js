// A system table as it is, under readable headings, with its states as badges.

import { grid } from "./grid.js";
import { badge } from "./widgets.js";
import { sentenceCase } from "./wording.js";

const TONES = new Map([
  ...["up", "scheduled", "fresh", "ready"].map((state) => [state, "good"]),
  ...["running", "committing", "queued", "repairing", "refreshing", "moving"].map((state) => [state, "accent"]),
  ...["late", "waiting", "catching_up", "degraded"].map((state) => [state, "warning"]),
  ...["down", "retrying", "stopped", "unschedulable", "failing", "unavailable"].map((state) => [state, "bad"]),
]);

export function stateBadge(state) {
  return badge(state.replaceAll("_", " "), TONES.get(state) ?? "plain");
}

export function systemGrid(label, { columns, rows }) {
  const headings = columns.map(({ name, type }) => ({ name: sentenceCase(name), type }));
  const cell = (value, n) => (value && columns[n].name === "state" ? stateBadge(value) : value);
  return grid(label, headings, rows.map((row) => row.map(cell)));
}
