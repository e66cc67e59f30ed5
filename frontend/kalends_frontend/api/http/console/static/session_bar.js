// The choice of database and zone, in the top bar.

import { fill, html } from "./dom.js";
import { records } from "./server.js";
import { session } from "./session.js";

const database = document.getElementById("database");
const zone = document.getElementById("zone");
let zones = new Map();

export function onSessionChange(listener) {
  const names = new Set(["UTC", ...Intl.supportedValuesOf("timeZone")]);
  fill(document.getElementById("zones"), [...names].map((value) => html("option", { value })));
  zone.value = session.zone;
  zone.addEventListener("change", () => {
    session.zone = zone.value.trim();
    listener();
  });
  database.addEventListener("change", () => {
    choose(database.value);
    listener();
  });
}

/** Lists the databases afresh, and moves to another if the chosen one is gone. */
export async function loadDatabases() {
  const sql = "SELECT name, time_zone FROM system.databases ORDER BY name";
  const found = await records(sql, { db: "", tz: "" });
  zones = new Map(found.map((each) => [each.name, each.time_zone]));
  fill(database, found.map(({ name }) => html("option", { value: name }, name)));
  choose([session.database, "public", ...zones.keys()].find((name) => zones.has(name)) ?? "");
}

function choose(name) {
  session.database = database.value = name;
  session.databaseZone = zone.placeholder = zones.get(name) ?? "UTC";
}
