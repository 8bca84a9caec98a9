// The graph, as SVG.

const NODE = { width: 150, height: 40, across: 206, down: 52, top: 28, sliver: 5 };

/** @param {Column} column */
const waveName = (column) =>
  column.first_wave === column.last_wave ? `Wave ${column.first_wave}` : `Waves ${number(column.first_wave)}–${number(column.last_wave)}`;

/** The states that some of the units are in, each with their number. @param {Counts} counts @returns {[string, number][]} */
const shares = (counts) => STATES.filter((state) => counts[state] > 0).map((state) => [state.replace("_", "-"), counts[state]]);

/** @param {string} run @param {GraphNode} node @param {Column} column @param {{x: number, y: number}} place */
function graphNode(run, node, column, { x, y }) {
  const units = total(node.counts);
  const like = node.unit.replace(/\d+/g, "#");
  const label = units === 1 ? node.unit : node.mixed ? count(units, "other") : `${number(units)} × ${like}`;
  const wave = column.first_wave === column.last_wave ? column.first_wave : null;
  const href = units === 1 ? at({ run, unit: node.unit }) : at({ run, view: "units", wave, find: node.mixed ? "" : like.split("#")[0] });
  let left = 10;
  const strip = shares(node.counts).map(([state, n], _, all) => {
    const width = NODE.sliver + ((NODE.width - 20 - NODE.sliver * all.length) * n) / units;
    left += width;
    return h("rect", { class: `fill ${state}`, x: left - width, y: 28, width, height: 5 });
  });
  const states = shares(node.counts).map(([state, n]) => (units === 1 ? state : `${number(n)} ${state}`));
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
    // In a long run a column holds several waves, and an edge may stay within it.
    const end = graph.nodes[from].column === graph.nodes[to].column ? `${x1 + 34} ${y2} ${x1} ${y2}` : `${x2 - 34} ${y2} ${x2} ${y2}`;
    return h("path", { class: critical ? "edge critical" : "edge", d: `M${x1} ${y1}C${x1 + 34} ${y1} ${end}` });
  });
  const titles = graph.columns.map((column, n) => h("text", { class: "soft", x: 2 + n * NODE.across, y: 12 }, waveName(column)));
  const drawn = graph.nodes.map((node, n) => graphNode(run, node, graph.columns[node.column], places[n]));
  const frame = { width: graph.columns.length * NODE.across - 24, height: NODE.top + rows * NODE.down, role: "group", "aria-label": "Graph" };
  return [section("", h("svg", frame, titles, edges, drawn)), legend(["completed", "in-progress", "pending", "failed", "blocked"]),
    graph.has_more_edges && aside("Some edges are left out, though none of the critical path's. Each unit's page lists its own.")];
}
