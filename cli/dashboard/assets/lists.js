// The pages that are about no one run: the runs, and the lab.

const RUN_STATES = ["in-progress", "held", "completed", "failed", "cancelled"];
/** As many as the server lists, besides older ones that are live. */
const RUNS_LISTED = 30;

/** A run's state, and whatever else sets it apart in the queue. @param {Summary} run */
const standing = (run) => [
  run.held ? badge("pending", "held") : badge(run.state),
  run.state === "in-progress" && run.priority !== 0 && h("span", { class: "soft" }, ` priority ${run.priority}`),
  run.pinned && h("span", { class: "soft" }, " pinned"),
];

/** @param {Record<string, string>} route @returns {Promise<Page>} */
async function runsPage(route) {
  const { find, user, state, before } = route;
  const { runs, has_more } = await ask("runs", { find, user, state, before });
  const row = (/** @type {Summary} */ run) => [
    h("a", { href: at({ run: run.run }) }, run.run),
    run.name && clipped(run.name, 60),
    clipped(run.title, 40),
    standing(run),
    run.counts && bar(shares(run.counts, run.items)),
    run.user,
    moment(run.submitted),
    duration(run.seconds),
    run.held_up ?? (run.counts && `${number(run.counts.completed)} of ${count(total(run.counts), "unit")}`),
  ];
  const filters = h("div", { class: "row" },
    search("find", find, "Find by name"),
    search("user", user, "User"),
    stateChoice(RUN_STATES, state),
    h("span", { class: "end soft" }, has_more && "There are more"),
    before && h("a", { href: at({ ...route, before: null }) }, "Newest"),
    has_more && h("a", { href: at({ ...route, before: runs[RUNS_LISTED - 1].submitted }) }, "Older"));
  const none = find || user || state || before ? "No run matches." : "No runs yet. Start one with `fanwave run map.json`.";
  const list = runs.length ? table(["Run", "Name", "Plan", "State", "", "User", "Submitted", "Time", "Progress"], runs.map(row)) : aside(none);
  return { title: "Runs", content: [h("h1", {}, "Runs"), filters, section("", list)] };
}

/** @param {number} whole @param {number} free @param {number} outside @param {string} label */
function capacity(whole, free, outside, label) {
  const parts = bar([["booked", Math.max(0, whole - free - outside)], ["outside", outside], ["free", free]]);
  return h("div", {}, parts, h("span", { class: "soft" }, `${number(free)} of ${number(whole)} ${label} free`));
}

/** @returns {Promise<Page>} */
async function labPage() {
  const [workers, maySteer] = await Promise.all([ask("lab", {}), !BUILT_IN && ask("may_steer", {})]);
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
      maySteer && isHere && (["draining", "drained", "set-aside"].includes(worker.state)
        ? action("Resume", "resume", { worker: worker.name })
        : action("Drain", "drain", { worker: worker.name })),
    ];
  };
  const list = workers.length
    ? table(["Worker", "State", "Running", "CPU", "RAM", "Disk", "GPUs", "Has", "Note", ""], workers.map(row))
    : aside("No workers. An embedded run has one only while it goes.");
  const key = h("p", { class: "row soft" }, badge("booked"), badge("outside", "used by others"), badge("free"));
  return { title: "Lab", content: [h("h1", {}, BUILT_IN ? "The lab when this was written" : "Lab"), section("", list), key] };
}
