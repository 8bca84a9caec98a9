// The timeline, as SVG of the width that there is.

const LANE = { label: 150, row: 20, top: 24, most_rows: 24, tick: 90 };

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

/** @param {Lane} lane @param {{run: string, labels: Labels, seconds: number, peak: number, across: number}} frame */
function laneContent(lane, { run, labels, seconds, peak, across }) {
  const { placed, rows } = inRows(lane.attempts, seconds);
  const hasLoad = lane.load.length > 0;
  const height = hasLoad ? 64 : Math.min(rows, LANE.most_rows) * LANE.row;
  const step = hasLoad ? 0 : height / rows;
  const bars = placed.map(({ attempt, row }) => {
    const x = (attempt.started / seconds) * across;
    const width = Math.max(hasLoad ? 4 : 1.5, (((attempt.ended ?? seconds) - attempt.started) / seconds) * across - 1);
    const name = taskName(labels, attempt.unit, attempt.item);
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
  const slice = across / (lane.load.length || 1);
  const outline = lane.load.map((load, n) => `V${(height - 12) * (1 - load / peak)}H${(n + 1) * slice}`).join("");
  return { height, content: [hasLoad && h("path", { class: "load", d: `M0 ${height - 12}${outline}V${height - 12}Z` }), bars] };
}

/** @param {number} seconds @param {number} most */
function ticks(seconds, most) {
  const steps = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
  const step = steps.find((step) => seconds / step <= most) ?? Math.ceil(seconds / most / 86400) * 86400;
  return Array.from({ length: Math.floor((seconds * (1 - 0.6 / most)) / step) + 1 }, (_, n) => n * step);
}

/** @param {string} run @param {Answers["timeline"]} answer */
function timelinePicture(run, { timeline: { seconds, lanes, lanes_left_out }, labels }) {
  if (lanes.length === 0) return section("", aside("Nothing has started."));
  const peak = Math.max(0, ...lanes.map((lane) => Math.max(0, ...lane.load)));
  const width = drawingWidth();
  // On a phone each lane has its name above it.
  const margin = width < 640 ? { left: 0, top: 18, letters: 40 } : { left: LANE.label, top: 0, letters: 20 };
  const across = width - margin.left - 4;
  let y = LANE.top;
  const drawn = lanes.map((lane) => {
    const { height, content } = laneContent(lane, { run, labels, seconds, peak: peak || 1, across });
    const name = lane.gpu == null ? clipped(lane.worker, margin.letters) : `${clipped(lane.worker, margin.letters - 7)} GPU ${lane.gpu}`;
    const top = y;
    y += margin.top + height + 12;
    return [
      h("line", { class: "rule", x1: 0, x2: width, y1: top, y2: top }),
      h("text", { x: 0, y: top + 20 }, name),
      h("g", { transform: `translate(${margin.left} ${top + margin.top + 8})` }, content),
    ];
  });
  const axis = ticks(seconds, Math.floor(across / LANE.tick)).map((time) => {
    const x = margin.left + (time / seconds) * across;
    return [h("line", { class: "rule", x1: x, x2: x, y1: 16, y2: y }), h("text", { class: "soft", x, y: 11 }, time ? duration(time) : "0")];
  });
  return [section("", h("svg", { width, height: y, role: "group", "aria-label": "Timeline" }, axis, drawn)), legend(["completed", "in-progress", "interrupted", "failed"]),
    peak > 0 && aside(`Each lane shows how many attempts ran at once, up to ${number(peak)}, with some failed and critical ones beneath.`),
    lanes_left_out > 0 && aside(`${count(lanes_left_out, "quieter lane")} left out. \`fanwave report ${run} --format perfetto\` has them all.`)];
}
