// Asking for data. A costly question is asked seldom, so that watching never slows a run.

/** In a report, every answer that there is. @type {(Answers & {written: number} & Record<string, unknown>) | null} */
const BUILT_IN = JSON.parse(element("#data").textContent || "null");
const ANSWER_WITHIN = 120000;
/** An answer stands for this many times as long as it took, within these milliseconds. */
const LIFE = { per_cost: 40, least: 200, most: 60000 };
/** A page waits this long for a part of itself. */
const PATIENCE = 300;

/** The question has no answer, as opposed to nobody being there. */
class Refusal extends Error {}

/** The answers about the page that is open. @type {Map<string, Kept>} */
const kept = new Map();

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const response = await fetch(path, options).catch(() => Promise.reject(new Error("`fanwave ui` does not answer")));
  if (response.ok) return response;
  const words = await response.text();
  throw response.status === 400 ? new Refusal(words) : new Error(words);
}

/** @param {string} topic @param {Params} params */
function builtIn(topic, params) {
  if (params.run && params.run !== BUILT_IN?.run.summary.run) throw new Refusal(`This report does not hold run ${params.run}. \`fanwave ui\` has every run.`);
  if (topic === "units" && BUILT_IN && !params.read_by && !params.readers_of) {
    const hasState = (/** @type {UnitView} */ view) => !params.state || params.state === view.state || (params.state === "failed" && view.items?.failed);
    const matches = BUILT_IN.units.units.filter(({ id, view }) =>
      id.toLowerCase().includes(String(params.find ?? "").toLowerCase()) && hasState(view) && Number(params.wave ?? view.wave) === view.wave);
    return { units: matches.slice(Number(params.skip ?? 0)).slice(0, PAGE), total: matches.length };
  }
  const isNarrowed = ["find", "sort", "skip", "file", "attempt", "read_by", "readers_of"].some((key) => params[key]);
  const answer = !isNarrowed && BUILT_IN?.[[topic, params.unit, params.item, params.state].join(" ").trimEnd()];
  if (!answer) throw new Refusal("This report does not hold that. It has 150 units at most, with the failed ones first, and the first page of each list. `fanwave ui` has everything.");
  return answer;
}

/** The entry for a question, which is being asked again if its answer no longer stands.
 * @param {string} topic @param {Params} params */
function entryFor(topic, params) {
  const path = `ask/${topic}?${query(params)}`;
  const entry = kept.get(path) ?? { until: 0, cost: 0 };
  kept.set(path, entry);
  const renew = async () => {
    const response = await request(path, { signal: AbortSignal.timeout(ANSWER_WITHIN) });
    const cost = Number(response.headers.get("cost-ms"));
    // One slow answer may have had to load its run.
    const life = topic === "disk" ? Infinity : Math.min(LIFE.most, LIFE.per_cost * Math.min(cost, entry.cost));
    return { answer: await response.json(), error: undefined, cost, life };
  };
  if (!entry.asking && entry.until <= performance.now()) {
    entry.asking = renew().catch((error) => ({ error, life: 0 })).then(({ life, ...found }) => {
      Object.assign(entry, found, { until: performance.now() + Math.max(life, LIFE.least), asking: undefined });
    });
  }
  return entry;
}

/** @template {keyof Answers} T @param {T} topic @param {Params} params @returns {Promise<Answers[T]>} */
async function ask(topic, params) {
  if (BUILT_IN) return /** @type {Answers[T]} */ (builtIn(topic, params));
  const entry = entryFor(topic, params);
  await entry.asking;
  if (entry.error) throw entry.error;
  return /** @type {Answers[T]} */ (entry.answer);
}

/** A part of a page. The rest neither waits long for it, nor fails if it is refused.
 * @template {keyof Answers} T @param {T} topic @param {Params} params
 * @param {(answer: Answers[T]) => Child | Promise<Child>} drawn @returns {Promise<Child>} */
async function part(topic, params, drawn) {
  try {
    if (BUILT_IN) return await drawn(await ask(topic, params));
    const entry = entryFor(topic, params);
    await Promise.race([entry.asking, new Promise((resolve) => setTimeout(resolve, PATIENCE))]);
    if (entry.error) throw entry.error;
    return entry.answer ? await drawn(/** @type {Answers[T]} */ (entry.answer)) : h("p", { class: "soft", "aria-busy": "true" }, "Loading…");
  } catch (error) {
    if (error instanceof Refusal) return aside(error.message);
    throw error;
  }
}

let lastState = "";

/** Once a run has ended, no other answer about it stands. @param {string} run */
async function askAboutRun(run) {
  const answer = await ask("run", { run });
  if (answer.summary.state !== lastState) kept.forEach((entry) => (entry.until = 0));
  lastState = answer.summary.state;
  return answer;
}
