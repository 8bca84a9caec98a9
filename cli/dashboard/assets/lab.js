// The lab: each worker's room, who holds its GPUs, and its last hour.

/** @param {LoadHistory | undefined} history @param {string} of */
function lastHour(history, of) {
  if (!history) return null;
  const column = (/** @type {number} */ booked, /** @type {number} */ x) => {
    const outside = Math.min(history.outside[x], 100 - booked);
    return booked >= 0 && [
      h("rect", { class: "known", x, y: 0, width: 1, height: 100 }),
      h("rect", { class: "fill booked", x, y: 100 - booked, width: 1, height: booked }),
      h("rect", { class: "fill outside", x, y: 100 - booked - outside, width: 1, height: Math.max(0, outside) }),
    ];
  };
  const label = `${of} in the last hour: at most ${Math.max(0, ...history.booked)}% booked, ${Math.max(0, ...history.outside)}% used by others`;
  const frame = { class: "history", viewBox: `0 0 ${history.booked.length} 100`, preserveAspectRatio: "none", "shape-rendering": "crispEdges", role: "img", "aria-label": label };
  return h("svg", frame, h("title", {}, label), h("line", { class: "rule", x1: 0, x2: history.booked.length, y1: 99, y2: 99, "stroke-width": 3 }), history.booked.map(column));
}

/** @param {string} name @param {{whole: number, free?: number | null, outside?: number, unit: string}} amounts @param {...Child} more */
function meter(name, { whole, free, outside = 0, unit }, ...more) {
  const words = free == null ? `${number(whole)}${unit}; how much is free is not known` : `${number(free)} of ${number(whole)}${unit} free`;
  const others = free != null && outside >= 0.05 && `, ${number(outside)}${unit} used by others`;
  const parts = free == null ? bar([], "not known") : bar([["booked", Math.max(0, whole - free - outside)], ["outside", outside], ["free", free]]);
  return h("div", { role: "group", "aria-label": name }, h("b", {}, name), parts, h("div", { class: "soft" }, words, others), more);
}

/** @param {WorkerView} worker @param {Record<string, Labels>} labels by run */
function meters(worker, labels) {
  const of = (/** @type {keyof Amounts} */ key, /** @type {string} */ unit) => ({ whole: worker[key], free: worker.free?.[key], outside: worker.outside?.[key], unit });
  const holder = (/** @type {GpuHolder} */ { run, user, unit, item, idle }) =>
    h("div", {}, unitLink(run, unit, item, labels[run]), ` of ${user}'s run `, link({ run }, run), idle && ", warm and idle");
  const gpus = worker.gpus.map((gpu, n) => {
    const amounts = { whole: gpu.vram_gb, free: gpu.free_vram_gb, outside: gpu.outside_vram_gb, unit: " GB" };
    return meter(`GPU ${n}: ${gpu.name}`, amounts, lastHour(gpu.history, "Its memory"), gpu.holders.map(holder));
  });
  return h("div", { class: "meters" }, meter("CPU", of("cpu", ""), lastHour(worker.history, "CPU")), meter("RAM", of("ram_gb", " GB")), meter("Disk", of("disk_gb", " GB")), gpus);
}

/** @param {WorkerView} worker @param {Record<string, Labels>} labels @param {boolean} maySteer */
function workerCard(worker, labels, maySteer) {
  const { name, state, running, last_seen } = worker;
  const isHere = state !== "offline";
  const seen = last_seen == null ? "last seen before the coordinator started" : `last seen ${exactMoment(last_seen)}`;
  const order = ["draining", "drained", "set-aside"].includes(state) ? action("Resume", "resume", { worker: name }) : action("Drain", "drain", { worker: name });
  const has = joined([...worker.capabilities, ...worker.runners.map((runner) => runner.name)]);
  const words = joined([["offline", "unreachable"].includes(state) && seen, state !== "unreachable" && running ? `${number(running)} running` : "", worker.reason, worker.warning], "; ");
  return h("section", { class: "worker", "data-key": name, "aria-label": name },
    h("div", { class: "row" }, h("h2", {}, name), badge(state), h("span", { class: "soft" }, words), h("span", { class: "end" }, maySteer && isHere && order)),
    isHere && meters(worker, labels),
    has.length > 0 && aside("Has ", has));
}

/** @returns {Promise<Page>} */
async function labPage() {
  const [{ workers, labels }, may] = await Promise.all([ask("lab", {}), !BUILT_IN && ask("may", {})]);
  const list = workers.length ? workers.map((worker) => workerCard(worker, labels, may && may.steer_workers)) : section("", aside("No workers. An embedded run has one only while it goes."));
  const key = h("p", { class: "row soft" }, badge("booked"), badge("outside", "used by others"), badge("free"), "The strips show the last hour, a minute a column.");
  return { title: "Lab", content: [h("h1", {}, BUILT_IN ? "The lab when this was written" : "Lab"), key, list] };
}
