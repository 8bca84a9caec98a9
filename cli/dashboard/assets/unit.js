// A unit, or one of its items: its facts, what it runs, its log, its outputs, why it waits and its attempts.

/** How much of each command a question about it quotes. */
const ASKED_CHARS = 600;

/** @type {Record<string, string>} */
const LOG_GAPS = {
  unanswered: "Its worker does not answer, or the log is private. This is what had arrived, and more may have been printed.",
  lost: "This attempt was lost with its worker. This is what had arrived before then.",
  private: "The log cannot be read here. A local_only unit's stays with its submitter.",
};

/** @param {Summary} summary @param {string} unit @param {UnitDetail} detail */
function unitFacts({ run, seconds }, unit, { view, needs, deps, dep_count, readers, reader_count }) {
  const links = (/** @type {string[]} */ ids, /** @type {number} */ all, /** @type {string} */ key) =>
    joined([...ids.map((id) => unitLink(run, id)), all > ids.length && link({ run, view: "units", [key]: unit }, `all ${number(all)}`)]);
  const { items } = view;
  return facts([
    ["Error", view.error],
    ["Now", activity(view)],
    ["Items", items?.total ? joined([`${number(items.completed)} of ${number(items.total)} completed`, items.failed > 0 && link({ run, unit, state: "failed" }, `${number(items.failed)} failed`)]) : ""],
    ["Wave", [link({ run, view: "units", wave: view.wave }, view.wave), `, ${view.shape}`]],
    ["Needs", needs],
    ["Worker", !items && view.worker && [view.worker, view.runner_up && `, with ${view.runner_up} as runner-up`]],
    ["Time", view.reused ? "reused from an earlier run" : took(view, seconds)],
    ["Inputs moved", (view.moves ?? []).map((move) => h("div", {}, moved(move)))],
    ["Model", view.model && `${view.model}, at ${view.effort} effort`],
    ["Cost", view.usage && usage(view.usage)],
    ["Verified", view.judged_by ? `by ${view.judged_by}` : view.unverified && "no, as nothing judged it"],
    ["Part of", view.parent && unitLink(run, view.parent)],
    ["Reads", links(deps, dep_count, "read_by")],
    ["Read by", links(readers, reader_count, "readers_of")],
  ]);
}

/** @param {Item} item */
function itemFacts(item) {
  return facts([
    ["Error", item.error],
    ...item.fields,
    ["Index", item.index],
    ["Batch", item.batch_size > 1 && `one of ${number(item.batch_size)} items, which share their task, its log and its outputs`],
    ["Worker", item.worker],
    ["Time", item.seconds != null && duration(item.seconds)],
    ["Metrics", joined(item.metrics.map(([name, value]) => `${name} = ${figure(value)}`))],
    ["Cost", item.cost != null && dollars(item.cost)],
    ["Result", item.result && h("span", { class: "words" }, item.result)],
  ]);
}

/** @param {UnitDetail} detail @param {boolean} mayRead */
function whatItRuns({ commands, words }, mayRead) {
  const withheld = !mayRead && aside(BUILT_IN ? "A report leaves out commands, as they may hold secrets." : "A viewer's ticket does not show commands, as they may hold secrets.");
  const command = (/** @type {NamedCommand} */ { name, text }) => [commands.length > 1 && aside(name), h("pre", { tabindex: 0 }, text)];
  return section("What it runs", commands.map(command), words.map((text) => h("p", { class: "words" }, text)), withheld);
}

/** @param {Route} route @param {UnitDetail} detail */
function logPart(route, { view, attempts: made }) {
  const { run, unit, item, attempt } = route;
  const earlier = item != null ? made.length - 1 : view.items ? 0 : view.attempts - 1;
  const numbers = Array.from({ length: BUILT_IN ? 0 : earlier }, (_, n) => /** @type {[string, string]} */ ([`${n + 1}`, `attempt ${n + 1}`]));
  const attempts = numbers.length > 0 && choice("attempt", attempt, "Attempt", [["", "the latest attempt"], ...numbers]);
  return part("log", { run, unit, item, attempt }, ({ log, labels }) => [
    item == null && log.item != null && aside("Of ", unitLink(run, unit, log.item, labels)),
    log.is_cut && aside(`Its end. \`fanwave logs ${run} '${log.item == null ? unit : `${unit}[${log.item}]`}'\` has more.`),
    log.gap && h("p", { class: "notice" }, LOG_GAPS[log.gap]),
    log.text ? h("pre", { tabindex: 0, role: "log", "data-key": `${run} ${unit} ${log.item} ${attempt} ${log.attempt}` }, log.text) : !log.gap && aside("Nothing has been printed."),
  ]).then((content) => section("Log", attempts, content));
}

/** @param {Summary} summary @param {Answers["unit"]} answer */
function attemptTable({ run, seconds }, { detail, labels }) {
  const row = (/** @type {Attempt} */ attempt) => [
    attempt.item == null ? (attempt.part === "whole" ? attempt.unit : attempt.part) : unitLink(run, attempt.unit, attempt.item, labels),
    badge(attempt.outcome),
    [attempt.worker, attempt.gpus.length > 0 && `, GPU ${attempt.gpus.join(", ")}`],
    duration(attempt.started),
    took(attempt, seconds),
    attempt.detail,
  ];
  return detail.attempts.length > 0 && section("Attempts",
    detail.has_more_attempts && aside(`The first ${detail.attempts.length}, with failures first. Each item's page has its own.`),
    table(["Task", "Outcome", "Worker", "Started after", "Time", "Detail"], detail.attempts.map(row)));
}

/** @param {Summary} summary @param {string} unit @param {UnitDetail} detail */
function unitOrder(summary, unit, { awaits_approval, commands, words, view }) {
  if (!awaits_approval) return view.state === "failed" && retryButton(summary, "Retry the run");
  const texts = [...commands.map(({ text }) => text), ...words];
  const runs = [...texts.map((text) => clipped(text, ASKED_CHARS)), ...(texts.some((text) => text.length > ASKED_CHARS) ? ["This page has the rest."] : [])].join("\n");
  const what = view.waiting_for?.includes("sub-plan") ? `It waits for ${view.waiting_for.split(":")[0]}. This page lists that.` : `It runs:\n\n${runs}`;
  return action("Approve", "approve", { run: summary.run, unit }, `Let ${unit} of ${whose(summary)} start? What it does may not be undone. ${what}`);
}

/** @param {Route} asked @returns {Promise<Page>} */
async function unitPage(asked) {
  const { summary, may_steer } = await askAboutRun(asked.run);
  const route = /** @type {Route} */ ({ ...asked, run: summary.run });
  const { run, unit, item } = route;
  // The items of another submitter's private unit cannot be read, and the rest of the page can.
  const ownItem = () => ask("items", { run, unit, item }).then(({ items }) => items[0], (error) => (error instanceof Refusal ? null : Promise.reject(error)));
  const [answer, own] = await Promise.all([ask("unit", { run, unit, item }), item == null ? null : ownItem()]);
  const { detail } = answer;
  const [log, outputs, items, why] = await Promise.all([
    logPart(route, detail),
    outputsPart(route),
    !own && detail.view.items?.total ? itemsPart(route, detail.view.items) : null,
    part("why", { run, unit, item }, findings),
  ]);
  const isSweep = nodes(items?.[0]).some((plot) => plot instanceof Element && plot.querySelector("svg"));
  const name = own ? [unitLink(run, unit), " / ", clipped(own.label, 120)] : unit;
  const turn = (/** @type {string} */ label, /** @type {number} */ to) => to >= 0 && to < (detail.view.items?.total ?? 0) && link({ run, unit, item: to }, label);
  const content = [
    h("div", { class: "row" }, h("h1", {}, link({ run }, summary.name ?? summary.title), " / ", name), badge((own ?? detail.view).state),
      h("span", { class: "end row" }, own && [turn("Previous item", own.index - 1), turn("Next item", own.index + 1)], may_steer && unitOrder(summary, unit, detail))),
    section("", own ? itemFacts(own) : unitFacts(summary, unit, detail)),
    whatItRuns(detail, may_steer),
    log,
    isSweep ? [items, outputs] : [outputs, items],
    why,
    attemptTable(summary, answer),
  ];
  return { title: own ? `${unit} ${own.label}` : unit, content, is_final: summary.state !== "in-progress" };
}
