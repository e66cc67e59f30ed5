// The nodes of the cluster, and where each region is.

import { html } from "./dom.js";
import { grid } from "./grid.js";
import { records, run } from "./server.js";
import { stateBadge, systemGrid } from "./system_grid.js";
import { badge, card, failure, stack, tiles } from "./widgets.js";
import { counted, grouped } from "./wording.js";

const ROLES = { confignode: "Config nodes", datanode: "Datanodes", frontend: "Frontends" };
const COLUMNS = ["Name", "Role", "State", "Address", "Version", "Zone rules"].map((name) => ({ name, type: "STRING" }));

export async function clusterPage(_, signal) {
  const [nodes, regions] = await Promise.all([
    records("SELECT * FROM system.nodes ORDER BY role, name", { signal }),
    run("SELECT * FROM system.regions ORDER BY database, id", { signal }).catch((error) => ({ error })),
  ]);
  return stack(
    tiles(...Object.keys(ROLES).map((role) => headline(role, nodes)), ["Regions", regions.rows ? grouped(regions.rows.length) : "–"]),
    card("Nodes", counted(nodes.length, "node"), grid("Nodes", COLUMNS, nodes.map(row))),
    card("Regions", null, regions.error ? failure(regions.error) : systemGrid("Regions", regions)),
  );
}

function headline(role, nodes) {
  const playing = nodes.filter((node) => node.role === role || node.role === "standalone");
  const up = playing.filter(({ state }) => state === "up").length;
  return [ROLES[role], `${up} of ${playing.length} up`, up < playing.length && "bad"];
}

function row(node) {
  const state = html("span", {}, stateBadge(node.state), node.is_leader === "true" && [" ", badge("leader", "accent")]);
  return [node.name, node.role, state, node.address, node.version, node.tzdata_version];
}
