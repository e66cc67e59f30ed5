// Shows the page that the address names, as in `#/schema/meter`. No address can run a statement.

import { clusterPage } from "./cluster_page.js";
import { fill } from "./dom.js";
import { queryPage } from "./query_page.js";
import { rollupsPage } from "./rollups_page.js";
import { schemaPage } from "./schema_page.js";
import { loadDatabases, onSessionChange } from "./session_bar.js";
import { offerThemes } from "./theme.js";
import { failure, keepingFocus } from "./widgets.js";

/** Each takes the name of the chosen thing and a signal that it is left, and gives its content. */
const PAGES = new Map([
  ["query", { draw: queryPage }],
  ["schema", { draw: schemaPage }],
  ["rollups", { draw: rollupsPage, isLive: true }],
  ["cluster", { draw: clusterPage, isLive: true }],
]);
const REFRESH_MS = 5_000;

const main = document.querySelector("main");
let visit = new AbortController();
let hasDatabases = false;

function navigate() {
  visit.abort();
  visit = new AbortController();
  const [, asked, chosen = ""] = location.hash.split("/");
  const name = PAGES.has(asked) ? asked : "query";
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · Kalends`;
  }
  main.ariaBusy = true;
  show(PAGES.get(name), chosen, visit.signal);
}

async function show(page, chosen, signal) {
  let content;
  try {
    if (!hasDatabases) await loadDatabases();
    hasDatabases = true;
    content = await page.draw(decodeURIComponent(chosen), signal);
  } catch (error) {
    content = failure(error);
  }
  if (signal.aborted) return;
  main.ariaBusy = false;
  if (content !== main.firstChild) keepingFocus(main, () => fill(main, content));
  if (document.activeElement === document.body) main.querySelector("textarea")?.focus();
  if (page.isLive || !hasDatabases) refreshLater(page, chosen, signal);
}

/** It waits while nobody looks, and while a refresh would take away what someone is reading. */
function refreshLater(page, chosen, signal) {
  setTimeout(() => {
    if (signal.aborted) return;
    const isInUse = !getSelection().isCollapsed || main.querySelector("details[open], [data-moved]");
    (document.hidden || isInUse ? refreshLater : show)(page, chosen, signal);
  }, REFRESH_MS);
}

offerThemes(document.getElementById("theme"));
onSessionChange(navigate);
addEventListener("hashchange", navigate);
navigate();
