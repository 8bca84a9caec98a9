// A unit's items: a table that can be searched and sorted, and a plot of their metrics.

const ITEM_STATES = ["completed", "failed", "in-progress", "pending", "cancelled"];
const PLOT = { height: 300, left: 70, right: 24, top: 12, bottom: 30 };

/** In the order in which they first appear. @param {Item[]} items @param {"fields" | "metrics"} kind */
const namesOf = (items, kind) => [...new Set(items.flatMap((item) => item[kind].map(([name]) => name)))];

/** What an item has in a column, which is named as it is for sorting. @param {Item} item @param {string} column */
function cellOf(item, column) {
  const [kind, name] = column.split(/\.(.*)/s);
  if (kind === "field") return item.fields.find(([own]) => own === name)?.[1];
  if (kind === "metric") return item.metrics.find(([own]) => own === name)?.[1];
  return kind === "seconds" ? (item.seconds ?? undefined) : item.label;
}

/** @param {Route} route @param {Item[]} items */
function itemTable(route, items) {
  const { run, unit } = route;
  const fields = namesOf(items, "fields");
  const metrics = namesOf(items, "metrics");
  const sorter = (/** @type {string} */ column, /** @type {string} */ title) => {
    const arrow = route.sort === column ? " ↑" : route.sort === `-${column}` ? " ↓" : "";
    return BUILT_IN ? title : link({ ...route, sort: route.sort === column ? `-${column}` : column, skip: null }, title + arrow);
  };
  const header = [
    fields.length ? "Item" : sorter("item", "Item"), ...fields.map((name) => sorter(`field.${name}`, name)), sorter("state", "State"),
    ...metrics.map((name) => sorter(`metric.${name}`, name)), sorter("worker", "Worker"), sorter("seconds", "Time"), sorter("cost", "Cost"), "Result", "Error",
  ];
  const metric = (/** @type {Item} */ item, /** @type {string} */ name) => item.metrics.filter(([own]) => own === name).map(([, value]) => figure(value));
  const named = (/** @type {number} */ item, /** @type {string} */ words) => (BUILT_IN && !BUILT_IN[`unit ${unit} ${item}`] ? words : link({ run, unit, item }, words));
  const row = (/** @type {Item} */ item) => [
    named(item.index, fields.length ? `row ${item.index}` : clipped(item.label, 120) || `item ${item.index}`),
    ...fields.map((name) => clipped(String(cellOf(item, `field.${name}`) ?? ""), 80)),
    badge(item.state),
    ...metrics.map((name) => metric(item, name)),
    item.worker,
    item.seconds != null && h("span", { class: "one-line" }, duration(item.seconds)),
    item.cost != null && dollars(item.cost),
    clipped(item.result?.trim() ?? "", 80),
    clipped(item.error ?? "", 200),
  ];
  return table(header, items.map(row));
}

/** Places values between 0 and 1. Numbers that span orders of magnitude get a logarithmic scale.
 * @param {(string | number)[]} values @returns {{place: (value: string | number) => number, ticks: (string | number)[]}} */
function scale(values) {
  const isNumeric = values.every((value) => value !== "" && Number.isFinite(Number(value)));
  const distinct = [...new Set(values)].sort(isNumeric ? (a, b) => Number(a) - Number(b) : (a, b) => String(a).localeCompare(String(b), "en", { numeric: true }));
  const few = distinct.filter((_, n) => n % Math.ceil(distinct.length / 6) === 0);
  if (!isNumeric || distinct.length === 1) {
    const positions = new Map(distinct.map((value, n) => [value, (n + 0.5) / distinct.length]));
    return { place: (value) => positions.get(value) ?? 0, ticks: few };
  }
  const [least, most] = [Number(distinct[0]), Number(distinct.at(-1))];
  const [warp, unwarp] = least > 0 && most / least >= 50 ? [Math.log, Math.exp] : [Number, Number];
  const span = warp(most) - warp(least);
  const even = [0, 0.25, 0.5, 0.75, 1].map((share) => Number(unwarp(warp(least) + share * span).toPrecision(4)));
  return { place: (value) => 0.04 + (0.92 * (warp(Number(value)) - warp(least))) / span, ticks: distinct.length <= 4 ? distinct : even };
}

/** @param {Route} route @param {Item[]} items @param {string} xColumn @param {string} yColumn */
function scatter({ run, unit }, items, xColumn, yColumn) {
  const points = items.flatMap((item) => {
    const [x, y] = [cellOf(item, xColumn), cellOf(item, yColumn)];
    return x == null || y == null ? [] : [{ item, x, y }];
  });
  const width = drawingWidth();
  const [across, up] = [scale(points.map(({ x }) => x)), scale(points.map(({ y }) => y))];
  const left = (/** @type {string | number} */ x) => PLOT.left + across.place(x) * (width - PLOT.left - PLOT.right);
  const top = (/** @type {string | number} */ y) => PLOT.top + (1 - up.place(y)) * (PLOT.height - PLOT.top - PLOT.bottom);
  const words = (/** @type {string | number} */ value) => (typeof value === "number" ? figure(value) : clipped(value, 12));
  return h("svg", { width, height: PLOT.height, role: "group", "aria-label": "Plot" },
    up.ticks.map((y) => [h("line", { class: "rule", x1: PLOT.left, x2: width, y1: top(y), y2: top(y) }), h("text", { class: "soft", x: PLOT.left - 8, y: top(y) + 4, "text-anchor": "end" }, words(y))]),
    across.ticks.map((x) => h("text", { class: "soft", x: left(x), y: PLOT.height - 8, "text-anchor": "middle" }, words(x))),
    points.map(({ item, x, y }) => h("svg:a", { href: at({ run, unit, item: item.index }), tabindex: -1 },
      h("title", {}, `${item.label}: ${words(y)}`), h("circle", { class: "point", cx: left(x), cy: top(y), r: 5 }))));
}

/** @param {Route} route @param {Answers["metrics"]} plotted @param {number} all how many items the unit has */
function plot(route, { items, total }, all) {
  const columns = (/** @type {"fields" | "metrics"} */ kind) => namesOf(items, kind).map((name) => /** @type {[string, string]} */ ([`${kind.slice(0, -1)}.${name}`, name]));
  /** @type {[string, string][]} */
  const ys = [...columns("metrics"), ["seconds", "seconds"]];
  /** @type {[string, string][]} */
  const xs = [...columns("fields"), ["item", "item"], ...ys];
  const chosen = (/** @type {[string, string][]} */ options, /** @type {string} */ asked) => (options.find(([value]) => value === asked) ?? options[0])[0];
  const [x, y] = [chosen(xs, route.x), chosen(ys, route.y)];
  return items.length > 0 && section("Metrics",
    h("div", { class: "row" }, choice("y", y, "Plotted", ys), "against", choice("x", x, "Against", xs), total < all && h("span", { class: "soft" }, `of the first ${number(total)} items`)),
    scatter(route, items, x, y));
}

/** @param {Route} route @param {Items} counted */
function itemsPart(route, counted) {
  const { run, unit, state, find, sort, skip } = route;
  const controls = [!BUILT_IN && search("find", route, "Find an item"), stateChoice(BUILT_IN ? ["failed"] : ITEM_STATES, route)];
  const list = part("items", { run, unit, state, find, sort, skip }, ({ items, total }) => [
    h("div", { class: "row" }, pager(route, "skip", { shown: items.length, all: total, step: PAGE })),
    items.length > 0 && itemTable(route, items),
  ]);
  const metrics = part("metrics", { run, unit }, (plotted) => plotted.items.length > 0 && plot(route, plotted, counted.total));
  return Promise.all([metrics, list.then((content) => section("Items", h("div", { class: "row", "data-key": "controls" }, controls), content))]);
}
