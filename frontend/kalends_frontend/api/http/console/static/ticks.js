// Where an axis has its marks. Those of time fall on round local times of the session's zone.

const [SECOND, MINUTE, HOUR, DAY] = [1_000, 60_000, 3_600_000, 86_400_000];
const MONTH = 30.44 * DAY;
const times = (unit, counts) => counts.map((count) => unit * count);
const CLOCK_STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...times(SECOND, [1, 2, 5, 10, 15, 30]),
  ...times(MINUTE, [1, 2, 5, 10, 15, 30]),
  ...times(HOUR, [1, 2, 3, 6, 12]),
];
const DAY_STEPS = [1, 2, 7, 14];
const MONTH_STEPS = [1, 2, 3, 6, ...times(12, [1, 2, 5, 10, 20, 50, 100, 500, 5_000])];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const A_MONDAY = 4 * DAY;

/** At most about `count` of `{at, label}`, from `first` to `last`. */
export function timeTicks(first, last, count, zone) {
  const offsetAt = offsetsOf(zone);
  const least = (last - first) / count;
  const step = CLOCK_STEPS.find((each) => each >= least);
  const ticks = step ? clockTicks(first, last, step, offsetAt) : dateTicks(first, last, least, offsetAt);
  return ticks.filter(({ at }) => first <= at && at <= last).sort((a, b) => a.at - b.at);
}

/** Round values that reach over `[low, high]`, as `{at, label}`. */
export function valueTicks(low, high) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  // Past this, a double could not tell the marks apart.
  if (high - low <= Math.max(size * 1e-12, 1e-300)) {
    const margin = size > 1e-280 ? size / 10 : 1;
    return valueTicks(Math.max(low - margin, -Number.MAX_VALUE), Math.min(high + margin, Number.MAX_VALUE));
  }
  const least = high / 5 - low / 5;
  const step = times(10 ** Math.floor(Math.log10(least)), [1, 2, 5, 10]).find((each) => each >= least);
  const first = Math.floor(low / step);
  const notation = size >= 1e15 || size < 1e-4 ? "scientific" : size >= 1e6 ? "compact" : "standard";
  const { format } = new Intl.NumberFormat("en-US", { notation, maximumSignificantDigits: 14 });
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, n) => {
    const at = (first + n) * step;
    return { at, label: at ? format(at) : "0" };
  });
}

/** A repeated hour is marked twice and a skipped one never, as a clock on the wall would show. */
function clockTicks(first, last, step, offsetAt) {
  const ticks = [];
  for (const offset of new Set([offsetAt(first), offsetAt(last)])) {
    for (let wall = Math.ceil((first + offset) / step) * step; wall <= last + offset; wall += step) {
      const clock = new Date(wall).toISOString().slice(11, step < SECOND ? 23 : step < MINUTE ? 19 : 16);
      if (offsetAt(wall - offset) === offset) ticks.push({ at: wall - offset, label: wall % DAY ? clock : day(wall) });
    }
  }
  return ticks;
}

function dateTicks(first, last, least, offsetAt) {
  const days = DAY_STEPS.find((each) => each * DAY >= least);
  const months = MONTH_STEPS.find((each) => each * MONTH >= least);
  const wallOf = (n) => (days ? A_MONDAY + n * days * DAY : Date.UTC(2000, n * months));
  const indexOf = (ms) => (days ? (ms - A_MONDAY) / (days * DAY) : (ms - wallOf(0)) / (months * MONTH));
  const ticks = [];
  for (let n = Math.floor(indexOf(first)) - 2; n <= indexOf(last) + 2; n++) {
    const wall = wallOf(n);
    const [year, month] = [new Date(wall).getUTCFullYear(), new Date(wall).getUTCMonth()];
    const label = days ? day(wall) : months >= 12 ? `${year}` : MONTHS[month] + (month ? "" : ` ${year}`);
    ticks.push({ at: wall - offsetAt(wall - offsetAt(wall)), label });
  }
  return ticks;
}

function day(wall) {
  return `${new Date(wall).getUTCDate()} ${MONTHS[new Date(wall).getUTCMonth()]}`;
}

function offsetsOf(timeZone) {
  const { format } = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  return (ms) => {
    const [, sign, hours = 0, minutes = 0] = /GMT(?:([+-])(\d+):(\d+))?/.exec(format(ms));
    return (sign === "-" ? -1 : 1) * (hours * HOUR + minutes * MINUTE);
  };
}

/** The zone itself, or if this browser does not know it, the offset that `timestamp` ends with. */
export function knownZone(zone, timestamp) {
  try {
    offsetsOf(zone);
    return zone;
  } catch {
    return /[+-]\d\d:\d\d/.exec(timestamp)?.[0] ?? "UTC";
  }
}
