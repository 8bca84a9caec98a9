// The graph and the timeline, as SVG.

const NODE = { width: 150, height: 40, across: 206, down: 52, top: 28, sliver: 5 };
const LANE = { label: 150, width: 1040, row: 20, top: 24, most_rows: 24 };

/** @param {Column} column */
const waveName = (column) =>
  column.first_wave === column.last_wave ? `Wave ${column.first_wave}` : `Waves ${number(column.first_wave)}–${number(column.last_wave)}`;

/** @param {string} text @param {number} letters */
const clipped = (text, letters) => (text.length <= letters ? text : `${text.slice(0, Math.max(0, letters - 1))}…`);

/** @param {string[]} states */
const legend = (states) => h("p", { class: "row soft" }, states.map((state) => badge(state)), badge("critical", "critical path"));

/** @param {string} run @param {GraphNode} node @param {Column} column @param {{x: number, y: number}} place */
function graphNode(run, node, column, { x, y }) {
  const units = total(node.counts);
  const like = node.unit.replace(/\d+/g, "#");
  const label = units === 1 ? node.unit : node.mixed ? count(units, "other") : `${number(units)} × ${like}`;
  const wave = column.first_wave === column.last_wave ? column.first_wave : null;
  const href = units === 1 ? at({ run, unit: node.unit }) : at({ run, view: "units", wave, find: node.mixed ? "" : like.split("#")[0] });
  let left = 10;
  const strip = shares(node.counts).filter(([, n]) => n > 0).map(([state, n], _, all) => {
    const width = NODE.sliver + ((NODE.width - 20 - NODE.sliver * all.length) * n) / units;
    left += width;
    return h("rect", { class: `fill ${state}`, x: left - width, y: 28, width, height: 5 });
  });
  const states = shares(node.counts).filter(([, n]) => n > 0).map(([state, n]) => (units === 1 ? state : `${number(n)} ${state}`));
  const box = h("rect", { class: node.critical ? "node critical" : "node", width: NODE.width, height: NODE.height, rx: 6 });
  const drawn = h("g", { transform: `translate(${x} ${y})` }, box, h("text", { x: 10, y: 19 }, clipped(label, 20)), strip);
  return h("svg:a", { href }, h("title", {}, `${label}: ${states.join(", ")}`), drawn);
}

/** @param {string} run @param {Answers["graph"]} graph */
function graphPicture(run, graph) {
  const places = graph.nodes.map(() => ({ x: 0, y: 0 }));
  const members = graph.columns.map((_, column) => graph.nodes.flatMap((node, n) => (node.column === column ? [n] : [])));
  const rows = Math.max(...members.map((own) => own.length));
  members.forEach((own, column) => {
    // Each goes near what it reads, which keeps most edges from crossing.
    const pull = (/** @type {number} */ n) => {
      const before = graph.edges.filter((edge) => edge.to === n).map((edge) => places[edge.from].y);
      return before.reduce((sum, y) => sum + y, 0) / (before.length || 1);
    };
    const ordered = own.map((n) => [pull(n), n]).sort((a, b) => a[0] - b[0] || a[1] - b[1]);
    ordered.forEach(([, n], row) => (places[n] = { x: 2 + column * NODE.across, y: NODE.top + (row + (rows - own.length) / 2) * NODE.down }));
  });
  const edges = [...graph.edges].sort((a, b) => Number(a.critical) - Number(b.critical)).map(({ from, to, critical }) => {
    const [x1, y1, x2, y2] = [places[from].x + NODE.width, places[from].y + NODE.height / 2, places[to].x, places[to].y + NODE.height / 2];
    return h("path", { class: critical ? "edge critical" : "edge", d: `M${x1} ${y1}C${x1 + 34} ${y1} ${x2 - 34} ${y2} ${x2} ${y2}` });
  });
  const titles = graph.columns.map((column, n) => h("text", { class: "soft", x: 2 + n * NODE.across, y: 12 }, waveName(column)));
  const drawn = graph.nodes.map((node, n) => graphNode(run, node, graph.columns[node.column], places[n]));
  const frame = { width: graph.columns.length * NODE.across - 52, height: NODE.top + rows * NODE.down, role: "group", "aria-label": "Graph" };
  return [section("", h("svg", frame, titles, edges, drawn)), legend(["completed", "in-progress", "pending", "failed", "blocked"]),
    graph.has_more_edges && aside("Some edges are left out.")];
}

/** Puts each attempt in the first row that is free. @param {Attempt[]} attempts @param {number} now */
function inRows(attempts, now) {
  /** @type {number[]} */
  const freeAt = [];
  const placed = [...attempts].sort((a, b) => a.started - b.started).map((attempt) => {
    const free = freeAt.findIndex((end) => end <= attempt.started);
    const row = free < 0 ? freeAt.length : free;
    freeAt[row] = attempt.ended ?? now;
    return { attempt, row };
  });
  return { placed, rows: Math.max(1, freeAt.length) };
}

/** @param {string} run @param {Lane} lane @param {number} seconds @param {number} peak */
function laneContent(run, lane, seconds, peak) {
  const { placed, rows } = inRows(lane.attempts, seconds);
  const hasLoad = lane.load.length > 0;
  const height = hasLoad ? 64 : Math.min(rows, LANE.most_rows) * LANE.row;
  const step = hasLoad ? 0 : height / rows;
  const bars = placed.map(({ attempt, row }) => {
    const x = (attempt.started / seconds) * LANE.width;
    const width = Math.max(hasLoad ? 4 : 1.5, (((attempt.ended ?? seconds) - attempt.started) / seconds) * LANE.width - 1);
    const name = attempt.item == null ? attempt.unit : `${attempt.unit}[${attempt.item}]`;
    const tall = hasLoad ? 8 : Math.max(1, step - Math.min(3, step / 4));
    const y = hasLoad ? height - tall : row * step;
    const mark = attempt.critical && !(hasLoad && attempt.outcome === "failed") ? " critical" : "";
    // Thousands of stops would trap the keyboard, and the list of units leads to the same pages.
    const tabindex = attempt.outcome === "failed" || attempt.critical ? 0 : -1;
    return h("svg:a", { href: at({ run, unit: attempt.unit, item: attempt.item }), tabindex },
      h("title", {}, `${name}: ${attempt.outcome}, ${took(attempt, seconds)} ${attempt.detail}`),
      h("rect", { class: `fill ${attempt.outcome}${mark}`, x, y, width, height: tall, rx: 2 }),
      width > 34 && tall > 14 && h("text", { class: "on-fill", x: x + 5, y: y + 12.5 }, clipped(name, Math.floor((width - 8) / 6.8))));
  });
  const slice = LANE.width / (lane.load.length || 1);
  const outline = lane.load.map((load, n) => `V${(height - 12) * (1 - load / peak)}H${(n + 1) * slice}`).join("");
  return { height, content: [hasLoad && h("path", { class: "load", d: `M0 ${height - 12}${outline}V${height - 12}Z` }), bars] };
}

/** @param {number} seconds */
function ticks(seconds) {
  const steps = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
  const step = steps.find((step) => seconds / step <= 9) ?? Math.ceil(seconds / 9 / 86400) * 86400;
  return Array.from({ length: Math.floor((seconds * 0.97) / step) + 1 }, (_, n) => n * step);
}

/** @param {string} run @param {Answers["timeline"]} timeline */
function timelinePicture(run, { seconds, lanes, lanes_left_out }) {
  if (lanes.length === 0) return section("", aside("Nothing has started."));
  const peak = Math.max(0, ...lanes.map((lane) => Math.max(0, ...lane.load)));
  let y = LANE.top;
  const drawn = lanes.map((lane) => {
    const { height, content } = laneContent(run, lane, seconds, peak || 1);
    const name = lane.gpu == null ? clipped(lane.worker, 20) : `${clipped(lane.worker, 13)} GPU ${lane.gpu}`;
    y += height + 12;
    return h("g", { transform: `translate(${LANE.label} ${y - height - 4})` },
      h("line", { class: "rule", x1: -LANE.label, x2: LANE.width, y1: -8, y2: -8 }), h("text", { x: -LANE.label, y: 13 }, name), content);
  });
  const axis = ticks(seconds).map((time) => {
    const x = LANE.label + (time / seconds) * LANE.width;
    return [h("line", { class: "rule", x1: x, x2: x, y1: 16, y2: y }), h("text", { class: "soft", x, y: 11 }, time ? duration(time) : "0")];
  });
  const frame = { viewBox: `0 0 ${LANE.label + LANE.width + 6} ${y}`, role: "group", "aria-label": "Timeline" };
  return [section("", h("svg", frame, axis, drawn)), legend(["completed", "in-progress", "interrupted", "failed"]),
    peak > 0 && aside(`Each lane shows how many attempts ran at once, up to ${number(peak)}, with some failed and critical ones beneath.`),
    lanes_left_out > 0 && aside(`${count(lanes_left_out, "quieter lane")} left out.`)];
}
