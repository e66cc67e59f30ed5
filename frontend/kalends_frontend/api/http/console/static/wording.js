// Counts, sizes and spans of time, for people.

const SPANS = [["d", 86_400], ["h", 3_600], ["m", 60], ["s", 1]];

export function grouped(number) {
  return Number(number).toLocaleString("en-US");
}

export function counted(number, noun) {
  return `${grouped(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
}

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${(number / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Its two largest units, as in `3d 4h`. */
export function span(ms) {
  const seconds = Math.floor(ms / 1000);
  const largest = SPANS.findIndex(([, size]) => seconds >= size);
  if (largest < 0) return "0s";
  const parts = SPANS.map(([unit, size], n) => `${Math.floor((n ? seconds % SPANS[n - 1][1] : seconds) / size)}${unit}`);
  return parts.slice(largest, largest + 2).join(" ");
}

export function sentenceCase(name) {
  return name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}

export function shortened(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}
