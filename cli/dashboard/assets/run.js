// A run: its three answers, and under them its waves, graph, timeline, units or map.

/** How many of the running and of the failed units the first view lists. */
const NOTABLE = 8;
const LAST_LINES = 5;

/** @param {string} words */
const sentence = (words) => words[0].toUpperCase() + words.slice(1);

/** @param {Summary} summary */
const whose = (summary) => `${summary.user}'s run ${summary.run}, "${summary.name ?? summary.title}"`;

/** A card's label, its answer, and its details. @param {Answers["run"]} answer @returns {Child[]} */
function obstacle({ summary, critical_path: path, units, may_steer }) {
  const named = (/** @type {string} */ id) => unitLink(summary.run, id);
  const failed = units.find(({ view }) => view.state === "failed");
  const failures = count(summary.counts?.failed ?? 0, "unit");
  if (summary.state !== "in-progress") {
    if (failed) return [`${failures} failed`, named(failed.id), clipped(failed.view.error ?? "", 160)];
    const chain = path.length <= 6 ? path.units.map(named) : [...path.units.slice(0, 3).map(named), `(${number(path.length - 6)} more)`, ...path.units.slice(-3).map(named)];
    return ["Critical path", count(path.length, "unit"), joined(chain, " → ")];
  }
  if (summary.stopping) return ["Held up by", "Tasks that are stopping"];
  const asking = units.find(({ view }) => view.waiting_for?.startsWith("approval"));
  const front = units.find(({ id }) => id === summary.front);
  const doing = front && (activity(front.view) || (front.view.started == null ? "is starting" : `has run for ${took(front.view, summary.seconds)}`));
  const also = failed && [`${failures} failed: `, named(failed.id)];
  if (asking && !summary.held) return ["Held up by", [named(asking.id), " needs approval"], may_steer && link({ run: summary.run, unit: asking.id }, "See what it runs, and approve it"), also];
  if (summary.held_up) return ["Held up by", "Nothing can start", summary.held_up, also];
  if (summary.limit_detail) {
    const [what, ...more] = summary.limit_detail.split(", ");
    return ["Held up by", sentence(what), more.length > 0 && sentence(more.join(", ")), also];
  }
  return ["Held up by", front ? named(front.id) : "Nothing", doing && sentence(doing), also];
}

/** @param {Summary} summary @returns {Child[]} */
function timeCard({ state, stopping, seconds, submitted, eta_seconds: eta, eta_doubt: doubt, will_fail }) {
  if (state !== "in-progress") return ["Took", duration(seconds), `from ${exactMoment(submitted)}`];
  const soFar = `${duration(seconds)} so far`;
  if (stopping) return ["Time left", "Stopping", soFar];
  const doomed = will_fail && h("p", { class: "notice" }, "It will end as failed. What depends on its failures will not run.");
  if (eta != null || !doubt) return ["Time left", `About ${roughly(eta ?? 0)}`, soFar, doomed];
  const least = doubt.least_seconds >= 1 && `at least ${roughly(doubt.least_seconds)} more`;
  return ["Time left", doubt.kind === "overdue" ? "Longer than expected" : "Not known", doubt.detail, joined([soFar, least]), doomed];
}

/** @param {Answers["run"]} answer */
function whatCancelStops({ summary: { counts, running }, units }) {
  const ids = units.filter(({ view }) => view.state === "in-progress").map(({ id }) => id);
  const others = (counts?.in_progress ?? 0) - Math.min(ids.length, 5);
  const of = running ? `, of ${ids.slice(0, 5).join(", ")}${others > 0 ? ` and ${number(others)} more` : ""}` : "";
  return `This stops ${count(running, "running task")}${of}. ${count((counts?.pending ?? 0) + (counts?.blocked ?? 0), "unit")} will not start. What has completed is kept.`;
}

/** @param {Summary} summary @param {string} label */
const retryButton = (summary, label) => ["failed", "cancelled"].includes(summary.state) && !summary.retried_by && action(label, "retry", { run: summary.run });

/** The buttons for a run. @param {Answers["run"]} answer @returns {Child[]} */
function orders(answer) {
  const { summary } = answer;
  const { run } = summary;
  const pin = summary.pinned ? action("Unpin", "unpin", { run }) : action("Pin", "pin", { run });
  if (summary.stopping) return [pin];
  if (summary.state !== "in-progress") {
    return [retryButton(summary, "Retry"), pin, !summary.pinned && action("Remove", "rm", { run }, `Remove ${whose(summary)}, with its logs and any results that were not fetched?`)];
  }
  return [
    summary.held ? action("Release", "release", { run }) : action("Hold", "hold", { run }),
    action("Hold now", "hold-now", { run }, `Hold ${whose(summary)}, and stop what it is running? That starts again when it is released.`),
    action("Priority", "priority", { run }, `The priority of ${whose(summary)} is ${summary.priority}. Higher goes first. Change it to:`),
    pin,
    action("Cancel", "cancel", { run }, `Cancel ${whose(summary)}? ${whatCancelStops(answer)}`),
  ];
}

/** @param {Answers["run"]} answer */
function runHead(answer) {
  const { summary, may_steer, results } = answer;
  const detail = (/** @type {Child} */ words) => (words instanceof Node ? words : words && aside(words));
  const card = (/** @type {Child[]} */ [label, big, ...small]) => h("section", { "aria-label": String(label) }, h("h2", {}, label), h("strong", {}, big), small.map(detail));
  const sent = summary.moved && `moved ${size(summary.moved.from_workers)} between workers, ${size(summary.moved.from_coordinator)} from the coordinator`;
  const underWay = summary.moved?.under_way ?? [];
  const moving = [...underWay.slice(0, 3).map(moved), underWay.length > 3 && "and more are on their way"];
  return [
    h("div", { class: "row" }, h("h1", {}, summary.name ?? summary.title), standing(summary), h("span", { class: "soft" }, `${summary.run} by ${summary.user}`), h("span", { class: "end row" }, may_steer && orders(answer))),
    h("div", { class: "answers" },
      card(["Progress", `${percent(summary)}%`, progressBar(summary), tally(summary), results && `Results are in ${results}`]),
      card([...timeCard(summary), summary.usage && usage(summary.usage), sent, ...moving]),
      card(obstacle(answer))),
  ];
}

/** @param {Summary} summary @param {NamedUnit[]} units */
function unitTable({ run, seconds }, units) {
  const row = (/** @type {NamedUnit} */ { id, view }) => {
    const { items } = view;
    const failedItems = items?.failed ? link({ run, unit: id, state: "failed" }, `${count(items.failed, "item")} failed`) : "";
    const detail = [itemsDone(items), failedItems, clipped(view.error ?? "", 200), activity(view), view.reused && "reused"];
    return [unitLink(run, id), view.wave, badge(view.state), view.worker, view.model, took(view, seconds), joined(detail, "; ")];
  };
  return table(["Unit", "Wave", "State", "Worker", "Model", "Time", "Detail"], units.map(row));
}

/** @param {Answers["run"]} answer */
async function notableUnits({ summary, units }) {
  const failed = units.filter(({ view }) => view.state === "failed" || view.items?.failed).slice(0, NOTABLE);
  const running = units.filter((unit) => unit.view.state === "in-progress" && !failed.includes(unit)).slice(0, NOTABLE);
  const all = (/** @type {string} */ state, /** @type {string} */ words) => link({ run: summary.run, view: "units", state }, words);
  const more = [failed.length === NOTABLE && all("failed", "All that have failed"), running.length === NOTABLE && all("in-progress", "All that are in progress")];
  const title = summary.state === "in-progress" ? "Failed or running" : "Failed";
  const lastWords = failed.length > 0 && (await endOfLog(summary.run, failed[0]));
  return failed.length + running.length > 0 && section(title, unitTable(summary, [...failed, ...running]), lastWords, h("div", { class: "row" }, more));
}

/** Of a failed unit, or of its first failed item. @param {string} run @param {NamedUnit} failed */
function endOfLog(run, { id: unit, view }) {
  const item = view.items?.failed_indices?.[0];
  return part("log", { run, unit, item }, ({ log, labels }) =>
    log.text && [aside("The log of ", unitLink(run, unit, item, labels), " ends:"), h("pre", { tabindex: 0 }, log.text.split("\n").slice(-LAST_LINES).join("\n"))]);
}

/** @param {Answers["run"]} answer */
async function wavesView(answer) {
  const { summary } = answer;
  const { run } = summary;
  const row = (/** @type {Column} */ column) =>
    [h("span", { class: "one-line" }, link({ run, view: "units", wave: column.first_wave }, waveName(column))), progressBar(column), took(column, summary.seconds), tally(column)];
  const [notable, waves, why] = await Promise.all([
    notableUnits(answer),
    part("graph", { run }, (graph) => [graph.ask && section("Ask", h("p", { class: "words" }, graph.ask)), section("", table(["Wave", "Progress", "Time", "Done"], graph.columns.map(row)))]),
    part("why", { run }, (why) => findings({ ...why, sections: why.sections.filter(({ title }) => title !== "Notes") })),
  ]);
  return [
    waves,
    notable,
    summary.notes.length > 0 && section("Notes", summary.notes.map((note) => h("p", {}, note))),
    summary.actions && section("Orders", table(["When", "Order", "About", "By", "Ticket"], summary.actions.map((given) => [moment(given.time), given.kind, given.subject, given.user, given.ticket]))),
    why,
  ];
}

/** @param {Summary} summary @param {Route} route */
async function unitsView(summary, route) {
  const { wave, state, find, skip, read_by, readers_of } = route;
  const { units, total } = await ask("units", { run: summary.run, wave, state, find, skip, read_by, readers_of });
  const narrowed = (/** @type {string} */ key, /** @type {string} */ words) => route[key] && h("a", { href: at({ ...route, [key]: null, skip: null }), title: "Show all" }, `${words} ${route[key]} ×`);
  const filters = h("div", { class: "row" },
    search("find", route, "Find by id"),
    stateChoice(STATES.map((state) => state.replace("_", "-")), route),
    narrowed("wave", "Wave"), narrowed("read_by", "Read by"), narrowed("readers_of", "Readers of"),
    pager(route, "skip", { shown: units.length, all: total, step: PAGE }));
  const isPart = BUILT_IN && BUILT_IN.units.total > BUILT_IN.units.units.length;
  return [filters, units.length > 0 && section("", unitTable(summary, units)), isPart && aside(`This report lists the first ${number(BUILT_IN.units.units.length)} units.`)];
}

/** @param {Summary} summary @param {Answers["map"]} map */
function mapView({ run }, { text, bytes, content }) {
  return section("", downloadLink(run, { name: `${run}.json`, content }, `Download (${size(bytes)})`), text == null ? aside("It is too large to show here.") : h("pre", { tabindex: 0 }, text));
}

/** @param {Route} route @returns {Promise<Page>} */
async function runPage(route) {
  const answer = await askAboutRun(route.run);
  const { summary } = answer;
  const { run } = summary;
  /** @type {Record<string, () => Promise<Child>>} */
  const views = {
    waves: () => wavesView(answer),
    graph: () => part("graph", { run }, (graph) => graphPicture(run, graph)),
    timeline: () => part("timeline", { run }, (timeline) => timelinePicture(run, timeline)),
    units: () => unitsView(summary, route),
    ...(answer.may_steer && { map: () => part("map", { run }, (map) => mapView(summary, map)) }),
  };
  const current = Object.hasOwn(views, route.view) ? route.view : "waves";
  const tabs = Object.keys(views).map((view) => tab(sentence(view), at({ run, view }), view === current));
  const content = [runHead(answer), h("nav", { "aria-label": "Views" }, tabs), await views[current]()];
  return { title: summary.name ?? summary.title, content, is_final: summary.state !== "in-progress" };
}
