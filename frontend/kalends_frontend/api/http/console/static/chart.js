// The time chart: a choice of measures, the plot, and a legend that reads out the exact values
// under a cursor, which the pointer or the arrow keys move.

import { fill, html, svg } from "./dom.js";
import { plot } from "./plot.js";
import { MAX_LINES, firstFrom } from "./series.js";
import { knownZone } from "./ticks.js";
import { card } from "./widgets.js";
import { shortened } from "./wording.js";

const MAX_MEASURES = 12;
const MAX_LABEL_CHARACTERS = 60;

export function chart({ time, measures, groups, hasMore }, sessionZone) {
  const zone = knownZone(sessionZone, groups[0].points[0].row[time]);
  const offered = measures.slice(0, MAX_MEASURES);
  const shown = new Set(groups.length > 1 ? offered.slice(0, 1) : offered);
  const cursor = svg("g", {});
  const legend = html("div", { class: "legend" });
  const canvas = svg("svg", {
    class: "plot",
    role: "img",
    "aria-label": "Time chart. The arrow keys read out its values.",
    tabindex: 0,
    onpointermove: (event) => pointAt(nearest(scales.msAt(event.clientX - canvas.getBoundingClientRect().left))),
    onkeydown: step,
    onfocus: () => (legend.ariaLive = "polite"),
  });
  let lines, isCut, scales;
  let cursorMs = Math.max(...groups.map(({ points }) => points.at(-1).ms));

  function chooseLines() {
    const chosen = offered.filter((measure) => shown.has(measure));
    const pairs = groups.flatMap((group) => chosen.map((measure) => [group, measure]));
    lines = pairs.slice(0, MAX_LINES).map(([{ label, points }, { name, place }]) => ({
      label: [label, (!label || chosen.length > 1) && name].filter(Boolean).join(" · "),
      points,
      place,
      values: valuesOf(points, place),
    }));
    isCut = hasMore || pairs.length > MAX_LINES;
  }

  function draw() {
    if (!canvas.isConnected) return;
    scales = plot(canvas, lines, zone);
    canvas.append(cursor);
    pointAt(cursorMs);
  }

  function pointAt(ms) {
    cursorMs = ms;
    const x = scales.x(ms);
    const readings = lines.map(({ points, values }) => {
      const at = firstFrom(points, ms);
      return points[at]?.ms === ms ? { row: points[at].row, value: values[at] } : { value: NaN };
    });
    const dots = readings.map(({ value }, n) =>
      !Number.isNaN(value) && svg("path", { class: `dots series-${n}`, d: `M${x} ${scales.y(value)}h0` }),
    );
    fill(cursor, svg("path", { class: "cursor", d: `M${x} 12V${canvas.clientHeight - 32}` }), dots);
    const entries = lines.map(({ label, place }, n) => {
      const exact = html("b", {}, readings[n].row ? (readings[n].row[place] ?? "NULL") : "–");
      return html("span", {}, html("i", { class: `series-${n}` }), shortened(label, MAX_LABEL_CHARACTERS), exact);
    });
    const when = html("span", { class: "quiet" }, readings.find(({ row }) => row)?.row[time]);
    fill(legend, when, entries, isCut && html("span", { class: "quiet" }, `Only the first ${MAX_LINES} series are drawn.`));
  }

  /** The times of the points on either side of `ms`, in every line. */
  function around(ms) {
    const near = lines.flatMap(({ points }) => {
      const [from, past] = [firstFrom(points, ms), firstFrom(points, ms + 0.001)];
      return [points[from - 1], points[from], points[past]];
    });
    return near.filter(Boolean).map((point) => point.ms).sort((a, b) => a - b);
  }

  function nearest(ms) {
    return around(ms).reduce((best, each) => (Math.abs(each - ms) < Math.abs(best - ms) ? each : best));
  }

  function step(event) {
    const target = {
      ArrowLeft: () => around(cursorMs).findLast((ms) => ms < cursorMs),
      ArrowRight: () => around(cursorMs).find((ms) => ms > cursorMs),
      Home: () => around(-Infinity)[0],
      End: () => around(Infinity).at(-1),
    }[event.key];
    if (!target) return;
    event.preventDefault();
    pointAt(target() ?? cursorMs);
  }

  function toggle(measure) {
    if (!shown.has(measure)) shown.add(measure);
    else if (shown.size > 1) shown.delete(measure);
    toggles.forEach((button, n) => (button.ariaPressed = shown.has(offered[n])));
    chooseLines();
    draw();
  }

  const toggles = offered.map((measure) => {
    const attributes = { class: "measure", "aria-pressed": `${shown.has(measure)}`, onclick: () => toggle(measure) };
    return html("button", attributes, shortened(measure.name, MAX_LABEL_CHARACTERS));
  });
  chooseLines();
  new ResizeObserver(draw).observe(canvas);
  return card(["Chart ", html("span", { class: "quiet" }, `in ${zone}`)], toggles.length > 1 && toggles, canvas, legend);
}

function valuesOf(points, place) {
  return new Float64Array(points.length).map((_, n) => {
    const value = Number(points[n].row[place] ?? NaN);
    return Number.isFinite(value) ? value : NaN;
  });
}
