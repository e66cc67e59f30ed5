// Draws lines and their axes in SVG. A pixel's column keeps only its first, least, greatest and
// last value, which looks the same as drawing them all: no spike is lost.

import { fill, svg } from "./dom.js";
import { timeTicks, valueTicks } from "./ticks.js";

const [TOP, RIGHT, BOTTOM] = [16, 32, 32];
const DIGIT_PIXELS = 7.5;
const TICK_PIXELS = 85;
const MAX_DOTTED_POINTS = 60;

/** A line is `{points, values}`, with NaN for a gap. Gives the scales `{x, y, msAt}`. */
export function plot(canvas, lines, zone) {
  const { width, height } = canvas.getBoundingClientRect();
  const first = Math.min(...lines.map(({ points }) => points[0].ms));
  const last = Math.max(...lines.map(({ points }) => points.at(-1).ms));
  const levels = valueTicks(...extent(lines));
  const [low, high] = [levels[0].at, levels.at(-1).at];
  const left = 26 + DIGIT_PIXELS * Math.max(...levels.map(({ label }) => label.length));
  const across = Math.max(1, width - left - RIGHT);
  const x = (ms) => left + (across * (ms - first)) / (last - first || 1);
  const y = (value) => TOP + (height - TOP - BOTTOM) * ((high / 2 - value / 2) / (high / 2 - low / 2));
  fill(
    canvas,
    levels.map(({ at, label }) => [
      svg("path", { class: "rule", d: `M${left} ${Math.round(y(at)) + 0.5}h${across}` }),
      svg("text", { x: left - 10, y: y(at) + 4, "text-anchor": "end" }, label),
    ]),
    timeTicks(first, last, Math.max(1, across / TICK_PIXELS), zone).map(({ at, label }) => [
      svg("path", { class: "rule", d: `M${Math.round(x(at)) + 0.5} ${height - BOTTOM}v5` }),
      svg("text", { class: "time", x: x(at), y: height - BOTTOM + 19, "text-anchor": "middle" }, label),
    ]),
    lines.map((line, n) => lineView(line, n, x, y)),
  );
  return { x, y, msAt: (pixel) => first + ((pixel - left) / across) * (last - first) };
}

function extent(lines) {
  let [low, high] = [Infinity, -Infinity];
  for (const { values } of lines) {
    for (const value of values) {
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low <= high ? [low, high] : [0, 1];
}

function lineView({ points, values }, n, x, y) {
  const columns = [];
  let column = null;
  values.forEach((value, place) => {
    if (Number.isNaN(value)) return;
    const pixel = Math.round(x(points[place].ms));
    if (column?.pixel !== pixel) {
      const isJoined = place > 0 && !Number.isNaN(values[place - 1]);
      columns.push((column = { pixel, isJoined, first: value, low: value, high: value }));
    }
    column.low = Math.min(column.low, value);
    column.high = Math.max(column.high, value);
    column.last = value;
  });
  const strokes = columns.map(({ pixel, isJoined, first, low, high, last }) => {
    const heights = [first, low, high, last].map((value) => y(value).toFixed(1));
    return `${isJoined ? "L" : "M"}${pixel} ${heights.join("V")}`;
  });
  const dots = columns.length <= MAX_DOTTED_POINTS && columns.map(({ pixel, last }) => `M${pixel} ${y(last)}h0`);
  return [
    svg("path", { class: `line series-${n}`, d: strokes.join("") }),
    dots && svg("path", { class: `dots series-${n}`, d: dots.join("") }),
  ];
}
