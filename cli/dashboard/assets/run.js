// A run: its three answers, and under them its waves, graph, timeline or units.

const PAGE = 100;

/** @param {Answers["run"]} answer @returns {Child[]} */
function obstacle({ summary, critical_path, units }) {
  const failed = units.filter(({ view }) => view.state === "failed");
  const asking = units.find(({ view }) => view.waiting_for?.startsWith("approval"));
  const waits = (/** @type {NamedUnit} */ { id, view }) => critical_path.units.includes(id) && ["in-progress", "pending"].includes(view.state);
  const front = units.find(waits) ?? units.find(({ view }) => view.state === "in-progress");
  const link = (/** @type {string} */ id) => unitLink(summary.run, id);
  if (asking) return ["Held up by", [link(asking.id), " needs approval"], ""];
  if (summary.held_up) return ["Held up by", "Nothing can start", summary.held_up];
  if (failed.length) return [`${count(summary.counts?.failed ?? 0, "unit")} failed`, link(failed[0].id), clipped(failed[0].view.error ?? "", 160)];
  if (summary.state !== "in-progress") return ["Critical path", count(critical_path.length, "unit"), joined(critical_path.units.slice(0, 6).map(link), " → ")];
  const limit = summary.limited_by && summary.limited_by !== "critical-path" && `The lab's ${summary.limited_by.toUpperCase()}`;
  const detail = front && (front.view.waiting_for ? [" waits for ", front.view.waiting_for] : [` has run for ${took(front.view, summary.seconds)} on ${front.view.worker}`]);
  return ["Held up by", limit || (front ? link(front.id) : "The critical path"), front && [limit ? link(front.id) : "It", detail]];
}

/** The buttons for a run. @param {Summary} summary @returns {Child[]} */
function orders(summary) {
  const { run, user, counts, items } = summary;
  const whose = `${user}'s run ${run}, "${summary.name ?? summary.title}"`;
  const pin = summary.pinned ? action("Unpin", "unpin", { run }) : action("Pin", "pin", { run });
  if (summary.state !== "in-progress") {
    const removal = !summary.pinned && action("Remove", "rm", { run }, `Remove ${whose}, with its logs and any results that were not fetched?`);
    return [summary.state !== "completed" && action("Retry", "retry", { run }), pin, removal];
  }
  return [
    summary.held ? action("Release", "release", { run }) : action("Hold", "hold", { run }),
    action("Hold now", "hold-now", { run }, `Hold ${whose}, and stop what it is running? That starts again when it is released.`),
    action("Priority", "priority", { run }, `The priority of ${whose} is ${summary.priority}. Higher goes first. Change it to:`),
    pin,
    action("Cancel", "cancel", { run }, `Stop ${whose}? It has done ${counts ? tally(counts, items).join("") : "nothing"}.`),
  ];
}

/** @param {Answers["run"]} answer */
function runHead(answer) {
  const { summary, may_steer } = answer;
  const { run, counts, items, eta_seconds: eta } = summary;
  const isLive = summary.state === "in-progress";
  const parts = counts ? shares(counts, items) : [];
  const percent = Math.floor((100 * (parts[0]?.[1] ?? 0)) / (parts.reduce((sum, [, n]) => sum + n, 0) || 1));
  const card = (/** @type {Child[]} */ [label, big, ...small]) => h("section", {}, h("h2", {}, label), h("strong", {}, big), small.map((part) => (part instanceof Node ? part : aside(part))));
  const sent = summary.moved && `moved ${size(summary.moved.from_workers)} between workers, ${size(summary.moved.from_coordinator)} from the coordinator`;
  const moving = (summary.moved?.under_way ?? []).slice(0, 3).map(moved);
  const time = isLive
    ? ["Time left", eta == null ? "Not known yet" : `${duration(eta)} or more`, `${duration(summary.seconds)} so far`]
    : ["Took", duration(summary.seconds), `from ${new Date(summary.submitted * 1000).toLocaleString()}`];
  return [
    h("div", { class: "row" }, h("h1", {}, summary.name ?? summary.title), standing(summary), h("span", { class: "soft" }, `${run} by ${summary.user}`), h("span", { class: "end row" }, may_steer && orders(summary))),
    h("div", { class: "answers" }, card(["Progress", `${percent}%`, bar(parts), counts && tally(counts, items)]), card([...time, summary.usage && usage(summary.usage), sent, ...moving]), card(obstacle(answer))),
  ];
}

/** @param {Summary} summary @param {NamedUnit[]} units */
function unitTable({ run, seconds }, units) {
  const row = (/** @type {NamedUnit} */ { id, view }) => [
    unitLink(run, id),
    view.wave,
    badge(view.state),
    view.worker,
    view.model,
    took(view, seconds),
    view.error ? clipped(view.error, 200) : view.waiting_for ? `waits for ${view.waiting_for}` : view.items ? `${number(view.items.completed)} of ${count(view.items.total, "item")}` : view.reused && "reused",
  ];
  return table(["Unit", "Wave", "State", "Worker", "Model", "Time", "Detail"], units.map(row));
}

/** @param {Answers["run"]} answer */
async function wavesView({ summary, units }) {
  const { run } = summary;
  const [graph, why] = await Promise.all([ask("graph", { run }), ask("why", { run })]);
  const row = (/** @type {Column} */ column) => [
    h("a", { href: at({ run, view: "units", wave: column.first_wave }) }, waveName(column)),
    bar(shares(column.counts, column.items)),
    took(column, summary.seconds),
    tally(column.counts, column.items),
  ];
  const notable = ["failed", "in-progress"].flatMap((state) => units.filter(({ view }) => view.state === state).slice(0, 8));
  return [
    graph.ask && section("Ask", h("p", { class: "words" }, graph.ask)),
    section("", table(["Wave", "Progress", "Time", "Done"], graph.columns.map(row))),
    notable.length > 0 && section(summary.state === "in-progress" ? "Failed or running" : "Failed", unitTable(summary, notable)),
    summary.notes.length > 0 && section("Notes", summary.notes.map((note) => h("p", {}, note))),
    summary.actions && section("Orders", table(["When", "Order", "About", "By", "Ticket"], summary.actions.map((given) => [moment(given.time), given.kind, given.subject, given.user, given.ticket]))),
    findings(why),
  ];
}

/** @param {Summary} summary @param {Record<string, string>} route */
async function unitsView(summary, route) {
  const skip = Number(route.skip ?? 0);
  const { units, total } = await ask("units", { run: summary.run, wave: route.wave, state: route.state, find: route.find, skip });
  const turn = (/** @type {string} */ label, /** @type {number} */ to) => to >= 0 && to < total && h("a", { href: at({ ...route, skip: to || null }) }, label);
  const filters = h("div", { class: "row" },
    search("find", route.find, "Find by id"),
    stateChoice(STATES.map((state) => state.replace("_", "-")), route.state),
    route.wave && h("a", { href: at({ ...route, wave: null, skip: null }), title: "Show all waves" }, `Wave ${route.wave} ×`),
    h("span", { class: "end soft" }, total ? `${number(skip + 1)}–${number(skip + units.length)} of ${number(total)}` : "No unit matches"),
    turn("Previous", skip - PAGE), turn("Next", skip + PAGE));
  const isPart = BUILT_IN && BUILT_IN.units.total > BUILT_IN.units.units.length;
  return [filters, units.length > 0 && section("", unitTable(summary, units)), isPart && aside(`This report lists the first ${number(BUILT_IN.units.units.length)} units.`)];
}

/** @param {Record<string, string>} route @returns {Promise<Page>} */
async function runPage(route) {
  const answer = await ask("run", { run: route.run });
  const { summary } = answer;
  const { run } = summary;
  /** @type {Record<string, () => Promise<Child>>} */
  const views = {
    waves: () => wavesView(answer),
    graph: async () => graphPicture(run, await ask("graph", { run })),
    timeline: async () => timelinePicture(run, await ask("timeline", { run })),
    units: () => unitsView(summary, route),
  };
  const current = Object.hasOwn(views, route.view) ? route.view : "waves";
  const tabs = Object.keys(views).map((view) => tab(view[0].toUpperCase() + view.slice(1), at({ run, view }), view === current));
  const content = [runHead(answer), h("nav", { "aria-label": "Views" }, tabs), await views[current]()];
  return { title: summary.name ?? summary.title, content, is_final: summary.state !== "in-progress" };
}
