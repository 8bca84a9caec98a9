// The list of runs.

const RUN_STATES = ["in-progress", "held", "completed", "failed", "cancelled"];
/** As many as the server lists, besides older ones that are live. */
const RUNS_LISTED = 30;

/** A run's state, and whatever else sets it apart in the queue. @param {Summary} run */
const standing = (run) => [
  run.stopping ? badge("stopping") : run.held ? badge("pending", "held") : badge(run.state),
  run.state === "in-progress" && run.priority !== 0 && h("span", { class: "soft" }, ` priority ${run.priority}`),
  run.pinned && h("span", { class: "soft" }, " pinned"),
  run.retry_of && h("span", { class: "soft" }, " retry of ", link({ run: run.retry_of }, run.retry_of)),
  run.retried_by && h("span", { class: "soft" }, " retried as ", link({ run: run.retried_by }, run.retried_by)),
];

/** @param {Route} route @returns {Promise<Page>} */
async function runsPage(route) {
  const { find, user, state, hours, before } = route;
  const { runs, has_more } = await ask("runs", { find, user, state, hours, before });
  const oneLine = (/** @type {string} */ words) => h("span", { class: "one-line" }, words);
  const row = (/** @type {Summary} */ run) => [
    link({ run: run.run }, run.run),
    run.name && clipped(run.name, 60),
    clipped(run.title, 40),
    standing(run),
    progressBar(run),
    run.user,
    oneLine(moment(run.submitted)),
    oneLine(duration(run.seconds)),
    run.held_up ?? joined([tally(run), run.eta_seconds != null && `about ${roughly(run.eta_seconds)} left`]),
  ];
  const filters = h("div", { class: "row" },
    search("find", route, "Find by name"),
    search("user", route, "User"),
    stateChoice(RUN_STATES, route),
    choice("hours", hours, "Submitted", [["", "at any time"], ["1", "in the last hour"], ["24", "in the last day"], ["168", "in the last week"]]),
    h("span", { class: "end soft" }, has_more && "There are more"),
    before && link({ ...route, before: null }, "Newest"),
    has_more && link({ ...route, before: runs[RUNS_LISTED - 1].submitted }, "Older"));
  const none = find || user || state || hours || before ? "No run matches." : "No runs yet. Start one with `fanwave run map.json`.";
  const list = runs.length ? table(["Run", "Name", "Map", "State", "", "User", "Submitted", "Time", "Progress"], runs.map(row)) : aside(none);
  return { title: "Runs", content: [h("h1", {}, "Runs"), filters, section("", list)] };
}
