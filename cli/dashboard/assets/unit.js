// A unit: its facts, why it waits or went where it did, its attempts, its log and its outputs.

/** Colours and cursor moves are for a terminal, and a line that was redrawn shows as it ended.
 * @param {string} text */
const readable = (text) => text.replace(/\p{Cc}(?<![\n\t])\[[0-9;?]*[A-Za-z]/gu, "").replace(/\r+\n/g, "\n").split("\n").map((line) => line.split("\r").findLast(Boolean)).join("\n");

/** @param {Summary} summary @param {string} unit @param {Answers["unit"]} detail */
function facts({ run, seconds }, unit, { view, needs, deps, readers }) {
  const links = (/** @type {string[]} */ ids) => joined(ids.map((id) => unitLink(run, id)));
  const { items } = view;
  /** @type {[string, Child][]} */
  const all = [
    ["Error", view.error],
    ["Waits for", view.waiting_for],
    ["Items", items && `${number(items.completed)} of ${number(items.total)} completed`],
    ["Failed items", joined((items?.failed_indices ?? []).slice(0, 50).map((item) => unitLink(run, unit, item)))],
    ["Wave", [h("a", { href: at({ run, view: "units", wave: view.wave }) }, view.wave), `, ${view.shape}`]],
    ["Needs", needs],
    ["Worker", view.worker && [view.worker, view.runner_up && `, with ${view.runner_up} as runner-up`]],
    ["Time", view.reused ? "reused from an earlier run" : took(view, seconds)],
    ["Inputs moved", (view.moves ?? []).map((move) => h("div", {}, moved(move)))],
    ["Model", view.model && `${view.model}, at ${view.effort} effort`],
    ["Cost", view.usage && usage(view.usage)],
    ["Verified", view.judged_by ? `by ${view.judged_by}` : view.unverified && "no, as nothing judged it"],
    ["Part of", view.parent && unitLink(run, view.parent)],
    ["Reads", links(deps)],
    ["Read by", links(readers)],
  ];
  return h("dl", {}, all.filter(([, value]) => nodes(value).length > 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {string} run @param {string} unit @param {Answers["outputs"]} outputs */
function outputFiles(run, unit, { files, total }) {
  const address = (/** @type {OutputFile} */ { output, path }) => `file?${query({ run, unit, output, path })}`;
  const name = (/** @type {OutputFile} */ file) => (file.path ? `${file.output}/${file.path}` : file.output);
  const opens = (/** @type {OutputFile} */ file, /** @type {Child} */ content) => (BUILT_IN ? content : h("a", { href: address(file), target: "_blank", rel: "noopener" }, content));
  const isShown = (/** @type {OutputFile} */ file) => file.is_image && (!BUILT_IN || Boolean(file.data));
  const thumbnail = (/** @type {OutputFile} */ file) =>
    h("figure", {}, opens(file, h("img", { src: file.data ?? address(file), alt: name(file), loading: "lazy" })), h("figcaption", { class: "soft" }, name(file)));
  const others = files.filter((file) => !isShown(file));
  return section("Outputs",
    files.some(isShown) && h("div", { class: "thumbnails" }, files.filter(isShown).map(thumbnail)),
    others.length > 0 && table(["Size", "File"], others.map((file) => [size(file.bytes), opens(file, name(file))])),
    total > files.length && aside(`and ${number(total - files.length)} more, which \`fanwave fetch ${run} ${unit}\` gets`));
}

/** @param {Record<string, string>} route @returns {Promise<Page>} */
async function unitPage({ run: name, unit, item }) {
  const { summary, may_steer } = await ask("run", { run: name });
  const { run } = summary;
  const [detail, why, log, outputs] = await Promise.all([
    ask("unit", { run, unit }), ask("why", { run, unit, item }), ask("log", { run, unit, item }), ask("outputs", { run, unit }),
  ]);
  const attempt = (/** @type {Attempt} */ attempt) => [
    attempt.item == null ? (attempt.part === "whole" ? unit : attempt.part) : unitLink(run, unit, attempt.item),
    badge(attempt.outcome),
    [attempt.worker, attempt.gpus.length > 0 && `, GPU ${attempt.gpus.join(", ")}`],
    duration(attempt.started),
    took(attempt, summary.seconds),
    attempt.detail,
  ];
  const order = detail.awaits_approval ? action("Approve", "approve", { run, unit }, `Let ${unit} of ${summary.user}'s run ${run} start? What it does may not be undone.`) : detail.view.state === "failed" && summary.state !== "in-progress" && action("Retry the run", "retry", { run });
  const content = [
    h("div", { class: "row" }, h("h1", {}, h("a", { href: at({ run }) }, summary.title), " / ", unit), badge(detail.view.state), h("span", { class: "end" }, may_steer && order)),
    section("", facts(summary, unit, detail), detail.words.map((words) => h("p", { class: "words" }, words))),
    section(log.item == null ? "Log" : `Log of item ${log.item}`, log.is_cut && aside(`Its end. \`fanwave logs ${run} ${unit}\` has more.`),
      log.text ? h("pre", { tabindex: 0, role: "log" }, readable(log.text)) : aside("Nothing has been printed.")),
    outputs.total > 0 && outputFiles(run, unit, outputs),
    findings(why),
    detail.attempts.length > 0 && section("Attempts", table(["Task", "Outcome", "Worker", "Started after", "Time", "Detail"], detail.attempts.map(attempt))),
  ];
  return { title: unit, content, is_final: summary.state !== "in-progress" };
}
