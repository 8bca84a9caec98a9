// The pages that are about no one run: the runs, and the lab.

/** @returns {Promise<Page>} */
async function runsPage() {
  const runs = await ask("runs", {});
  const row = (/** @type {Summary} */ run) => [
    h("a", { href: at({ run: run.run }) }, run.run),
    clipped(run.title, 40),
    badge(run.state),
    run.counts && bar(shares(run.counts, run.items)),
    run.user,
    new Date(run.submitted * 1000).toLocaleString(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" }),
    duration(run.seconds),
    run.held_up ?? (run.counts && `${number(run.counts.completed)} of ${count(total(run.counts), "unit")}`),
  ];
  const list = runs.length
    ? table(["Run", "Plan", "State", "", "User", "Submitted", "Time", "Progress"], runs.map(row))
    : aside("No runs yet. Start one with `fanwave run map.json`.");
  return { title: "Runs", content: [h("h1", {}, "Runs"), section("", list)] };
}

/** @param {number} whole @param {number} free @param {number} outside @param {string} label */
function capacity(whole, free, outside, label) {
  const parts = bar([["booked", Math.max(0, whole - free - outside)], ["outside", outside], ["free", free]]);
  return h("div", {}, parts, h("span", { class: "soft" }, `${number(free)} of ${number(whole)} ${label} free`));
}

/** @returns {Promise<Page>} */
async function labPage() {
  const workers = await ask("lab", {});
  const row = (/** @type {WorkerView} */ worker) => {
    const isHere = worker.state !== "offline";
    const of = (/** @type {keyof Amounts} */ key, /** @type {string} */ unit) => isHere && capacity(worker[key], worker.free[key], worker.outside[key], unit);
    return [
      worker.name,
      badge(worker.state),
      worker.running,
      of("cpu", ""),
      of("ram_gb", "GB"),
      of("disk_gb", "GB"),
      isHere && worker.gpus.map((gpu) => capacity(gpu.vram_gb, gpu.free_vram_gb, gpu.outside_vram_gb, `GB (${gpu.name})`)),
      joined([...worker.capabilities, ...worker.runners.map((runner) => runner.name)]),
      joined([worker.reason, worker.warning]),
    ];
  };
  const list = workers.length
    ? table(["Worker", "State", "Running", "CPU", "RAM", "Disk", "GPUs", "Has", "Note"], workers.map(row))
    : aside("No workers. An embedded run has one only while it goes.");
  const key = h("p", { class: "row soft" }, badge("booked"), badge("outside", "used by others"), badge("free"));
  return { title: "Lab", content: [h("h1", {}, BUILT_IN ? "The lab when this was written" : "Lab"), section("", list), key] };
}
