// Makes elements. A string only ever becomes a text node or an attribute's value, never markup.

/** `html("a", {href, onclick}, ...children)`. Attributes and children that are null or false are left out. */
export function html(tag, attributes, ...children) {
  return dressed(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return dressed(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** Lets the browser paint and take input in the middle of long work. A timer would crawl in a hidden tab. */
export function breathe() {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resume) => {
    port1.onmessage = () => resume(port1.close());
    port2.postMessage(null);
  });
}

function dressed(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
