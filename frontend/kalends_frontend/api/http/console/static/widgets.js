// The small pieces that every page is made of.

import { html } from "./dom.js";

const FOCUSABLE = "a, button, input, summary, [tabindex]";

export function stack(...children) {
  return html("div", { class: "stack" }, children);
}

export function card(title, aside, ...children) {
  const header = html("header", {}, html("h2", {}, title), html("div", { class: "row quiet" }, aside));
  return html("section", { class: "card" }, header, children);
}

export function empty(title, advice, ...more) {
  return html("div", { class: "empty" }, html("h3", {}, title), html("p", {}, advice), more);
}

/** A tone is good, warning, bad, accent or plain. */
export function badge(text, tone) {
  return html("span", { class: `badge ${tone}` }, text);
}

export function notice(tone, title, text) {
  const role = tone === "bad" ? "alert" : "status";
  return html("p", { class: `notice ${tone}`, role }, html("strong", {}, title), text);
}

export function failure(error) {
  return notice("bad", typeof error.code === "string" ? error.code : "Error", error.message);
}

/** The start of an error's message, for a cell. */
export function complaint(message) {
  return message && html("span", { class: "complaint", title: message }, message);
}

/** Values by their labels. Those that are null are left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value !== null);
  return html("dl", { class: "facts" }, known.map(([label, value]) => term(label, value, {})));
}

/** Headline figures, each `[label, value, tone]`. */
export function tiles(...figures) {
  const tile = ([label, value, tone]) => term(label, value, { class: `card padded ${tone || ""}` });
  return html("dl", { class: "tiles" }, figures.map(tile));
}

export function link(page, name, attributes = {}) {
  return html("a", { href: `#/${page}/${encodeURIComponent(name)}`, ...attributes }, name);
}

/** After `redraw`, the focus is on whatever took the place of the control that had it. */
export function keepingFocus(container, redraw) {
  const controls = () => [...container.querySelectorAll(FOCUSABLE)];
  const focused = document.activeElement;
  const place = controls().indexOf(focused);
  redraw();
  if (place < 0) return;
  const successor = focused.href ? controls().find(({ href }) => href === focused.href) : controls()[place];
  successor?.focus({ preventScroll: true });
}

function term(label, value, attributes) {
  return html("div", attributes, html("dt", {}, label), html("dd", {}, value));
}
