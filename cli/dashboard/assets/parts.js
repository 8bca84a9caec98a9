// The small parts of every page. Whatever came from a run goes in as text, and never as markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "circle", "text", "line", "title", "svg:a"]);

/** How many units or items a page lists. */
const PAGE = 100;

/** @param {string} selector */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** The width that a drawing has inside a section. */
const drawingWidth = () => Math.max(280, element("main").clientWidth - (innerWidth < 700 ? 52 : 84));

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

/** @param {Params} params @param {...Child} words */
const link = (params, ...words) => h("a", { href: at(params) }, words);

/** @param {string} run @param {string} unit @param {number | null} [item] @param {Labels} [labels] */
const unitLink = (run, unit, item, labels) => link({ run, unit, item }, taskName(labels, unit, item));

/** @param {string} state @param {string} [words] */
const badge = (state, words) => h("span", { class: `badge ${state}` }, words ?? state.replace("-", " "));

/** @param {[string, number][]} parts @param {string} [label] */
function bar(parts, label) {
  const shown = parts.filter(([, amount]) => amount > 0);
  const whole = shown.reduce((sum, [, amount]) => sum + amount, 0);
  const pieces = shown.map(([state, amount]) => {
    const piece = h("i", { class: state });
    piece.style.width = `${(100 * amount) / whole}%`;
    return piece;
  });
  return h("div", { class: "bar", role: "img", "aria-label": label ?? shown.map(([state, n]) => `${number(n)} ${state}`).join(", ") }, pieces);
}

/** It reaches 100 only once every unit has completed. @param {{counts: Counts | null, progress: number | null}} of */
function percent({ counts, progress }) {
  return counts && counts.completed === total(counts) ? 100 : Math.min(99, Math.floor(100 * (progress ?? 0) + 1e-9));
}

/** What is done, and of the rest what has failed and what is running.
 * @param {{counts: Counts | null, items?: Items | null, progress: number | null, running: number}} of */
function progressBar(of) {
  const { counts, items, running } = of;
  if (!counts) return null;
  const left = 1 - (of.progress ?? 0);
  const tasksLeft = Math.max(1, total(counts) - counts.completed + (items ? items.total - items.completed : 0));
  const failed = counts.failed && counts.failed + (items?.failed ?? 0);
  const share = (/** @type {number} */ tasks) => (left * Math.max(0, tasks)) / tasksLeft;
  return bar([["completed", 1 - left], ["failed", share(failed)], ["in-progress", share(running)], ["blocked", share(tasksLeft - failed - running)]], `${percent(of)}% done`);
}

/** A column with nothing in it is left out. On a phone each row is a card, unless the header has links.
 * @param {Child[]} header @param {Child[][]} rows */
function table(header, rows) {
  const cells = rows.map((row) => row.map(nodes));
  const used = header.map((_, n) => n).filter((n) => cells.some((row) => row[n].length > 0));
  const isPlain = header.every((title) => typeof title === "string");
  const head = h("tr", {}, used.map((n) => h("th", { scope: "col" }, header[n])));
  const body = cells.map((row) => h("tr", {}, used.map((n) => h("td", { "data-label": isPlain ? String(header[n]) : null }, row[n]))));
  return h("table", { class: isPlain ? "cards" : "sortable" }, h("thead", {}, head), h("tbody", {}, body));
}

/** Those with no value are left out. @param {[string, Child][]} all */
const facts = (all) => h("dl", {}, all.filter(([, value]) => nodes(value).length > 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** @param {string} title @param {...Child} content */
const section = (title, ...content) => h("section", { "data-key": title, "aria-label": title || null }, title && h("h2", {}, title), content);

/** @param {...Child} words */
const aside = (...words) => h("p", { class: "soft" }, words);

/** @param {string[]} states */
const legend = (states) => h("p", { class: "row soft" }, states.map((state) => badge(state)), badge("critical", "critical path"));

/** @param {string} label @param {string} href @param {boolean} isCurrent */
const tab = (label, href, isCurrent) => h("a", { href, "aria-current": isCurrent ? "page" : null }, label);

/** A button that gives an order, after asking `question` if there is one.
 * @param {string} label @param {string} order @param {Params} params @param {string} [question] */
function action(label, order, params, question) {
  const isMain = ["retry", "approve", "release"].includes(order);
  return h("button", { type: "button", class: isMain ? "main" : null, "data-key": order, "data-order": order, "data-query": query(params), "data-question": question }, label);
}

/** A control's name is its key in the address. @param {string} name @param {Route} route @param {string} label */
const search = (name, route, label) => h("input", { type: "search", name, value: route[name], placeholder: label, "aria-label": label, "data-key": name });

/** @param {string} name @param {string | undefined} current @param {string} label @param {[string, string][]} options each a value and its words */
function choice(name, current, label, options) {
  const all = options.map(([value, words]) => h("option", { value, selected: value === (current ?? "") ? "" : null }, words));
  return h("select", { name, "aria-label": label, "data-key": name }, all);
}

/** @param {string[]} states @param {Route} route */
const stateChoice = (states, route) => choice("state", route.state, "State", [["", "any state"], ...states.map((state) => /** @type {[string, string]} */ ([state, state]))]);

/** Where a page stands in its list, and the links to its neighbours. `key` holds its start in the address.
 * @param {Route} route @param {string} key @param {{shown: number, all: number, step: number}} page */
function pager(route, key, { shown, all, step }) {
  const skip = Number(route[key]) || 0;
  const turn = (/** @type {string} */ label, /** @type {number} */ to) => link({ ...route, [key]: to || null }, label);
  const last = Math.max(0, Math.ceil(all / step) - 1) * step;
  return [
    h("span", { class: "end soft" }, shown ? `${number(skip + 1)}–${number(skip + shown)} of ${number(all)}` : all ? `Past the last of ${number(all)}` : "Nothing matches"),
    skip > step && turn("First", 0),
    skip > 0 && turn("Previous", Math.max(0, Math.min(skip - step, last))),
    skip + step < all && turn("Next", skip + step),
    skip + step < last && turn("Last", last),
  ];
}

/** @param {Answers["why"]} why */
function findings(why) {
  return why.sections.map(({ title, findings }) =>
    section(title, table(["Subject", "Finding", "Detail"], findings.map(({ subject, kind, detail }) => [subject, kind.replace("-", " "), detail]))),
  );
}
