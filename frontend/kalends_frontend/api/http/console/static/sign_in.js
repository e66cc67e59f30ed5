// Asks for credentials when the server wants some. They travel in a header and never in a cookie,
// so another site's page cannot borrow them.

import { session } from "./session.js";

const dialog = document.getElementById("sign-in");
const form = dialog.querySelector("form");
const complaint = dialog.querySelector("[role=alert]");
const signOut = document.getElementById("sign-out");
let entered = null;

/** Resolves once there are new credentials to try. `why` says what was wrong with the last. */
export function signIn(why) {
  if (entered) return entered.promise;
  entered = Promise.withResolvers();
  complaint.textContent = why;
  complaint.hidden = !why;
  dialog.showModal();
  if (why) form.elements.secret.focus();
  return entered.promise;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const { user, secret } = form.elements;
  session.authorization = user.value
    ? `Basic ${btoa(bytesOf(`${user.value}:${secret.value}`))}`
    : `Bearer ${bytesOf(secret.value.trim())}`;
  secret.value = "";
  signOut.hidden = false;
  entered.resolve();
  entered = null;
  dialog.close();
});

// Nothing works without signing in, so Escape does not dismiss it.
dialog.addEventListener("close", () => entered && dialog.showModal());

signOut.hidden = !session.authorization;
signOut.addEventListener("click", () => {
  sessionStorage.clear();
  location.reload();
});

/** UTF-8, a character for each byte, which is all that a header can hold. */
function bytesOf(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
