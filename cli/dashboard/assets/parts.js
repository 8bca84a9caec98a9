// The small parts of every page. Whatever came from a run goes in as text, and never as markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "text", "line", "title", "svg:a"]);

/** @type {(keyof Counts)[]} */
const STATES = ["completed", "failed", "in_progress", "pending", "cancelled", "blocked"];

/** Spells out the characters that could hide or reorder text. @param {string} text */
function plain(text) {
  return text.replace(/[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}

/** @param {Child} child @returns {(Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [plain(String(child))] : [];
}

/** @param {string} tag @param {Params} attributes @param {...Child} children */
function h(tag, attributes, ...children) {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", ""))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) made.setAttribute(name, String(value));
  }
  made.append(...nodes(children));
  return made;
}

/** @param {Params} params */
function query(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/** The address of a view. @param {Params} params */
const at = (params) => `#${query(params)}`;

/** @param {string} run @param {string} unit @param {number | null} [item] */
const unitLink = (run, unit, item) => h("a", { href: at({ run, unit, item }) }, item == null ? unit : `${unit}[${item}]`);

/** @param {Child[]} parts @param {string} between */
const joined = (parts, between = ", ") => parts.filter(Boolean).flatMap((part, n) => (n ? [between, part] : [part]));

/** @param {number} n */
const number = (n) => n.toLocaleString("en", { maximumFractionDigits: 1 });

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

/** @param {{started: number | null, ended: number | null}} span @param {number} now */
const took = (span, now) => (span.started == null ? "" : duration(Math.max(0, (span.ended ?? now) - span.started)));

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

/** @param {Usage} used */
function usage(used) {
  const tokens = used.input_tokens == null ? "tokens unknown" : count(used.input_tokens + (used.output_tokens ?? 0), "token");
  const cost = used.cost_usd == null ? "cost unknown" : `$${used.cost_usd.toFixed(used.cost_usd < 1 ? 4 : 2)}`;
  return `${count(used.calls, "call")}, ${tokens}, ${cost}`;
}

/** @param {string} state @param {string} [words] */
const badge = (state, words) => h("span", { class: `badge ${state}` }, words ?? state.replace("-", " "));

/** @param {Counts} counts */
const total = (counts) => STATES.reduce((sum, state) => sum + counts[state], 0);

/** Each state's share of the units and their items together.
 * @param {Counts} counts @param {Items | null} [items] @returns {[string, number][]} */
function shares(counts, items) {
  const { total = 0, completed = 0, failed = 0, running = 0 } = items ?? {};
  /** @type {Partial<Counts>} */
  const ofItems = { completed, failed, in_progress: running, blocked: total - completed - failed - running };
  return STATES.map((state) => [state.replace("_", "-"), counts[state] + (ofItems[state] ?? 0)]);
}

/** @param {[string, number][]} parts */
function bar(parts) {
  const shown = parts.filter(([, amount]) => amount > 0);
  const whole = shown.reduce((sum, [, amount]) => sum + amount, 0);
  const pieces = shown.map(([state, amount]) => {
    const piece = h("i", { class: state });
    piece.style.width = `${(100 * amount) / whole}%`;
    return piece;
  });
  return h("div", { class: "bar", role: "img", "aria-label": shown.map(([state, n]) => `${number(n)} ${state}`).join(", ") }, pieces);
}

/** @param {Counts} counts @param {Items | null} [items] */
function tally(counts, items) {
  const running = items?.running || counts.in_progress;
  return joined([
    `${number(counts.completed)} of ${count(total(counts), "unit")}`,
    items?.total ? `${number(items.completed)} of ${count(items.total, "item")}` : "",
    running ? `${number(running)} running` : "",
    counts.failed ? `${number(counts.failed)} failed` : "",
    items?.failed ? `${count(items.failed, "item")} failed` : "",
  ]);
}

/** A column with nothing in it is left out. @param {string[]} header @param {Child[][]} rows */
function table(header, rows) {
  const cells = rows.map((row) => row.map(nodes));
  const used = header.map((_, n) => n).filter((n) => cells.some((row) => row[n].length > 0));
  const head = h("tr", {}, used.map((n) => h("th", { scope: "col" }, header[n])));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, cells.map((row) => h("tr", {}, used.map((n) => h("td", {}, row[n]))))));
}

/** @param {string} title @param {...Child} content */
const section = (title, ...content) => h("section", {}, title && h("h2", {}, title), content);

/** @param {...Child} words */
const aside = (...words) => h("p", { class: "soft" }, words);

/** @param {string} label @param {string} href @param {boolean} isCurrent */
const tab = (label, href, isCurrent) => h("a", { href, "aria-current": isCurrent ? "page" : null }, label);

/** A button that gives an order, after asking `question` if there is one.
 * @param {string} label @param {string} order @param {Params} params @param {string} [question] */
function action(label, order, params, question) {
  const isMain = ["retry", "approve", "release"].includes(order);
  return h("button", { type: "button", class: isMain ? "main" : null, "data-order": order, "data-query": query(params), "data-question": question }, label);
}

/** @param {string} name @param {string | undefined} value @param {string} label */
const search = (name, value, label) => h("input", { type: "search", name, value, placeholder: label, "aria-label": label });

/** @param {string[]} states @param {string | undefined} current */
function stateChoice(states, current) {
  const options = states.map((state) => h("option", { value: state, selected: state === current ? "" : null }, state));
  return h("select", { name: "state", "aria-label": "State" }, h("option", { value: "" }, "any state"), options);
}

/** @param {number} seconds since 1970 */
const moment = (seconds) => new Date(seconds * 1000).toLocaleString(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

/** @param {Answers["why"]} why */
function findings(why) {
  return why.sections.map(({ title, findings }) =>
    section(title, table(["Subject", "Finding", "Detail"], findings.map(({ subject, kind, detail }) => [clipped(subject, 60), kind.replace("-", " "), detail]))),
  );
}
