// The console's one way to the server: `POST /sql`.

import { readAnswer } from "./answer.js";
import { session } from "./session.js";
import { signIn } from "./sign_in.js";

export class Refusal extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

let hasBeenLetIn = false;

/** Runs one statement. Aborting `signal` closes the connection, which stops it on the server. */
export async function run(sql, { params = [], signal, db = session.database, tz = session.zone } = {}) {
  const settings = new URLSearchParams({ db, ...(tz && { tz }) });
  for (;;) {
    const { status, text } = await post(`sql?${settings}`, JSON.stringify({ sql, params }), signal);
    hasBeenLetIn ||= status === 200;
    if (status === 200) return readAnswer(text, signal);
    const refusal = refusalOf(status, text);
    if (status !== 401) throw refusal;
    await (hasBeenLetIn ? startAfresh() : signIn(session.authorization && refusal.message));
  }
}

/** A session that has ended leaves nothing that it was shown for whoever signs in next. */
function startAfresh() {
  location.reload();
  return new Promise(() => {});
}

/** The rows of a query, as objects. */
export async function records(sql, options) {
  const { columns, rows } = await run(sql, options);
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, n) => [name, row[n]])));
}

async function post(url, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (session.authorization) headers.Authorization = session.authorization;
  try {
    // Without the browser's own credentials, a 401 opens no dialog of the browser's.
    const response = await fetch(url, { method: "POST", headers, body, signal, credentials: "omit" });
    return { status: response.status, text: await response.text() };
  } catch {
    signal?.throwIfAborted();
    throw new Refusal("UNAVAILABLE", `${location.host} did not answer. Check that it is running.`);
  }
}

function refusalOf(status, text) {
  try {
    const { code, message } = JSON.parse(text).error;
    return new Refusal(code, message);
  } catch {
    return new Refusal(`HTTP ${status}`, "The answer is not from Kalends. Check any proxy in between.");
  }
}
