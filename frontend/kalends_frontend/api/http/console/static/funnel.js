// EXPLAIN ANALYZE as a funnel for each scan: how much of the table each level of pruning left.

import { html } from "./dom.js";
import { grid } from "./grid.js";
import { card, facts } from "./widgets.js";
import { bytes, grouped, sentenceCase } from "./wording.js";

// The lines that kalends_frontend/statements/explain.py writes.
const SCAN = /^ *Scan ([^]+)$/;
const LEVEL = /^ +([a-z ]+): ([\d,]+) read of ([\d,]+)(?:, (.+))?$/;
const NODE = /^ +node (\S+): ([\d.]+ ms), ([\d,]+) bytes decoded, ([\d,]+) rows and ([\d,]+) bytes shipped$/;
const NARROWING = /^ +(times|regions|series where|rows where|stops after|dynamic filter \d+):? ([^]+)$/;

const NODE_COLUMNS = [
  { name: "Datanode", type: "STRING" },
  ...["Time", "Decoded", "Rows shipped", "Shipped"].map((name) => ({ name, type: "BIGINT" })),
];

export function funnels(lines) {
  return scansOf(lines).filter(({ levels }) => levels.length).map(({ table, levels, nodes, narrowings }) =>
    card(
      `Scan of ${table}`,
      summary(levels.at(-1)),
      Object.keys(narrowings).length > 0 && facts(narrowings),
      html("ol", { class: "funnel", "aria-label": "Pruning" }, levels.map(levelView)),
      grid("Datanodes", NODE_COLUMNS, nodes),
    ),
  );
}

function scansOf(lines) {
  const scans = [];
  for (const line of lines) {
    const scan = scans.at(-1);
    let found;
    if ((found = SCAN.exec(line))) {
      scans.push({ table: found[1], levels: [], nodes: [], narrowings: {} });
    } else if (scan && (found = LEVEL.exec(line))) {
      const level = { name: found[1], read: number(found[2]), total: number(found[3]), more: found[4] };
      // Tags choose series and times choose shard groups. Every other level is narrowed by both.
      if (level.name === "series") scan.levels.unshift(level);
      else scan.levels.push(level);
    } else if (scan && (found = NODE.exec(line))) {
      const [, name, took, decoded, rows, shipped] = found;
      scan.nodes.push([name, took, bytes(number(decoded)), rows, bytes(number(shipped))]);
    } else if (scan && (found = NARROWING.exec(line))) {
      scan.narrowings[sentenceCase(found[1])] = found[2];
    }
  }
  return scans;
}

/** A bar as wide as the share that was read, under a slope from the level above. */
function levelView({ name, read, total, more }, n, levels) {
  const [kept, slope] = ["kept", "slope"].map((part) => html("div", { class: part }));
  const [above, here] = [levels[n - 1] ?? { read: 1, total: 1 }, levels[n]].map((level) =>
    level.read ? Math.max(0.2, (50 * level.read) / level.total) : 0,
  );
  kept.style.width = `${2 * here}%`;
  slope.style.clipPath = `polygon(${50 - above}% 0, ${50 + above}% 0, ${50 + here}% 100%, ${50 - here}% 100%)`;
  const rest = html("span", { class: "quiet" }, ` of ${grouped(total)}`, more && !more.startsWith("0 a") && `, ${more}`);
  const figures = html("span", {}, html("b", {}, grouped(read)), rest);
  return html("li", {}, html("span", {}, sentenceCase(name)), html("div", { class: "track" }, slope, kept), figures);
}

function summary({ read, total }) {
  // Rounded down, so that 100% means that nothing was read.
  return total ? `${Math.floor((1000 * (total - read)) / total) / 10}% of its rows were never read` : "It has no rows";
}

function number(text) {
  return Number(text.replaceAll(",", ""));
}
