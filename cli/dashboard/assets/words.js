// Numbers, times and counts in words.

/** @type {(keyof Counts)[]} */
const STATES = ["completed", "failed", "in_progress", "pending", "cancelled", "blocked"];

/** Spells out the characters that could hide or reorder text. @param {string} text */
function plain(text) {
  return text.replace(/[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}

/** @param {string} text @param {number} letters */
const clipped = (text, letters) => (text.length <= letters ? text : `${text.slice(0, Math.max(0, letters - 1))}…`);

/** @param {Child[]} parts @param {string} between */
const joined = (parts, between = ", ") => parts.filter(Boolean).flatMap((part, n) => (n ? [between, part] : [part]));

/** @param {number} n */
const number = (n) => n.toLocaleString("en", { maximumFractionDigits: 1 });

/** A metric, without the noise in a long fraction. @param {number} n */
const figure = (n) => String(Number.isInteger(n) ? n : Number(n.toPrecision(6)));

/** @param {number} n @param {string} noun */
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} seconds */
function duration(seconds) {
  const whole = Math.floor(seconds);
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${number(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** A time that is only expected. @param {number} seconds */
const roughly = (seconds) => duration(Math.max(1, Math.round(seconds)));

/** @param {{started: number | null, ended: number | null}} span @param {number} now */
const took = (span, now) => (span.started == null ? "" : duration(Math.max(0, (span.ended ?? now) - span.started)));

/** @param {number} seconds since 1970 */
const moment = (seconds) => new Date(seconds * 1000).toLocaleString(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

/** @param {number} seconds since 1970 */
const exactMoment = (seconds) => new Date(seconds * 1000).toLocaleString();

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${number(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {Move} move */
function moved({ from, to, bytes, total_bytes: all, bytes_per_second: rate }) {
  const amount = all == null ? size(bytes) : `${size(bytes)} of ${size(all)}`;
  return `${amount} from ${from ?? "the coordinator"} to ${to}${bytes > 0 ? `, at ${size(rate)}/s` : ""}`;
}

/** @param {number} amount */
const dollars = (amount) => `$${amount.toFixed(amount < 1 ? 4 : 2)}`;

/** @param {Usage} used */
function usage(used) {
  const tokens = used.input_tokens == null ? "tokens unknown" : count(used.input_tokens + (used.output_tokens ?? 0), "token");
  return `${count(used.calls, "call")}, ${tokens}, ${used.cost_usd == null ? "cost unknown" : dollars(used.cost_usd)}`;
}

/** @param {Counts} counts */
const total = (counts) => STATES.reduce((sum, state) => sum + counts[state], 0);

/** @param {{counts: Counts | null, items?: Items | null, running: number}} of */
function tally({ counts, items, running }) {
  if (!counts) return "";
  return joined([
    `${number(counts.completed)} of ${count(total(counts), "unit")}`,
    itemsDone(items),
    running ? `${number(running)} running` : "",
    counts.failed ? `${count(counts.failed, "unit")} failed` : "",
    items?.failed ? `${count(items.failed, "item")} failed` : "",
  ]).join("");
}

/** An item by its value, or by its index where that cannot be read.
 * @param {Labels | undefined} labels @param {string} unit @param {number | null | undefined} item */
function taskName(labels, unit, item) {
  const label = item == null ? null : labels?.[unit]?.[item];
  return item == null ? unit : label == null ? `${unit}[${item}]` : `${unit} ${label}`;
}

/** What a unit is doing, where its state does not say it all. @param {UnitView} view */
function activity(view) {
  const start = view.starts_in_seconds == null ? "" : `. It should start in about ${roughly(view.starts_in_seconds)}`;
  if (view.waiting_for) return `waits for ${view.waiting_for}${start}`;
  /** @type {Record<string, string>} */
  const phases = {
    unreachable: `not known, as ${view.worker} does not answer`,
    securing: "has ended, and waits for a safe copy",
    building: "is building its environment",
    judging: "is being judged",
  };
  return phases[view.phase ?? ""] ?? "";
}

/** @param {Items | null | undefined} items */
const itemsDone = (items) => (items?.total ? `${number(items.completed)} of ${count(items.total, "item")}${items.growing ? " so far" : ""}` : "");
