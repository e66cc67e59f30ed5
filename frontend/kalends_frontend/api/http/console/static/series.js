// Finds the time series in a result: its first timestamp is the time, each number a measure, and
// the other columns tell one series from another.

import { isNumeric } from "./answer.js";
import { breathe } from "./dom.js";

export const MAX_LINES = 10;
const ROWS_AT_ONCE = 10_000;

/**
 * Gives `{time, measures, groups, hasMore}`, or null if there is nothing to draw. `time` and each
 * measure's `place` are places in a row. A group is `{label, points}`, a point `{ms, row}`, by time.
 */
export async function timeSeries({ columns, rows }, signal) {
  const placed = columns.map((column, place) => ({ ...column, place }));
  const time = columns.findIndex(({ type }) => type === "TIMESTAMP");
  const measures = placed.filter(isNumeric);
  const labels = placed.filter((column) => !isNumeric(column) && column.type !== "TIMESTAMP");
  if (time < 0 || !measures.length) return null;
  const groups = new Map();
  let hasMore = false;
  for (const [n, row] of rows.entries()) {
    if (n % ROWS_AT_ONCE === ROWS_AT_ONCE - 1) {
      await breathe();
      signal.throwIfAborted();
    }
    const ms = instant(row[time]);
    if (Number.isNaN(ms)) continue;
    const values = labels.map(({ place }) => row[place]);
    const key = JSON.stringify(values);
    if (!groups.has(key) && groups.size < MAX_LINES) {
      groups.set(key, { label: values.map((value) => value ?? "NULL").join(", "), points: [] });
    }
    if (groups.has(key)) groups.get(key).points.push({ ms, row });
    else hasMore = true;
  }
  for (const { points } of groups.values()) points.sort((a, b) => a.ms - b.ms);
  const spansTime = [...groups.values()].some(({ points }) => points[0].ms < points.at(-1).ms);
  return spansTime ? { time, measures, groups: [...groups.values()], hasMore } : null;
}

/** Milliseconds since 1970, with a fraction. NaN for null. */
export function instant(text) {
  const [, whole, fraction = 0, offset] = /^(.{19})(\.\d+)?(Z|.{6})/.exec(text) ?? [];
  return Date.parse(whole + offset) + 1000 * fraction;
}

/** The place of the first point that is not before `ms`. */
export function firstFrom(points, ms) {
  let [low, high] = [0, points.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (points[middle].ms < ms) low = middle + 1;
    else high = middle;
  }
  return low;
}
