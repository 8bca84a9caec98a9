// Asking for data, choosing the page by the address, and keeping it up to date.

/** @param {string} selector */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** In a report, every answer that there is. @type {(Answers & Record<string, unknown>) | null} */
const BUILT_IN = JSON.parse(element("#data").textContent || "null");
const ANSWER_WITHIN = 20000;

class Refusal extends Error {}

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const response = await fetch(path, options).catch(() => Promise.reject(new Error("`fanwave ui` does not answer")));
  if (response.ok) return response.json();
  const words = await response.text();
  throw response.status === 400 ? new Refusal(words) : new Error(words);
}

/** @template {keyof Answers} T @param {T} topic @param {Params} params @returns {Promise<Answers[T]>} */
async function ask(topic, params) {
  if (!BUILT_IN) return request(`ask/${topic}?${query(params)}`, { signal: AbortSignal.timeout(ANSWER_WITHIN) });
  let answer = BUILT_IN[params.unit ? `${topic} ${params.unit}` : topic];
  if (topic === "units") {
    const matches = BUILT_IN.units.units.filter(({ id, view }) =>
      id.includes(String(params.find ?? "")) && (params.state ?? view.state) === view.state && Number(params.wave ?? view.wave) === view.wave);
    answer = { units: matches.slice(Number(params.skip)).slice(0, PAGE), total: matches.length };
  }
  if (!answer) throw new Refusal("This report has pages for its failed and critical units and its first others, and not for this one.");
  return /** @type {Answers[T]} */ (answer);
}

/** @returns {Record<string, string>} */
const currentRoute = () => ({ ...(BUILT_IN && { run: BUILT_IN.run.summary.run }), ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

/** Makes `live` look like `wanted`, keeping the elements that are there, and with them focus,
 * selection and scrolling. @param {Element} live @param {Element} wanted */
function patch(live, wanted) {
  const fresh = [...wanted.childNodes];
  fresh.forEach((node, n) => {
    const old = live.childNodes[n];
    if (!old) return live.append(node);
    if (old.isEqualNode(node)) return;
    if (!(old instanceof Element && node instanceof Element) || old.nodeName !== node.nodeName || node.localName === "i") return old.replaceWith(node);
    old.getAttributeNames().filter((name) => !node.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
    [...node.attributes].forEach(({ name, value }) => old.setAttribute(name, value));
    patch(old, node);
    // What a control shows is not among its attributes, and the Back button may have changed the filter.
    const isControl = (old instanceof HTMLInputElement && node instanceof HTMLInputElement) || (old instanceof HTMLSelectElement && node instanceof HTMLSelectElement);
    if (isControl) old.value = currentRoute()[old.name] ?? "";
  });
  while (live.childNodes.length > fresh.length) live.lastChild?.remove();
}

/** @param {string} words */
function showTrouble(words) {
  Object.assign(element("#trouble"), { textContent: plain(words), hidden: !words });
}

let turn = 0;
let shown = "";
let isLost = false;

/** Shows the page that the address names, and goes on doing so until the address changes. */
async function refresh() {
  const [own, start, main] = [++turn, performance.now(), element("main")];
  const route = currentRoute();
  /** @type {Page | Error} */
  const page = await (route.view === "lab" ? labPage() : route.unit ? unitPage(route) : route.run ? runPage(route) : runsPage(route)).catch((error) =>
    error instanceof Refusal ? { title: "Not found", content: section("", h("p", {}, error.message)) } : error);
  if (own !== turn) return;
  main.classList.toggle("stale", page instanceof Error);
  if (page instanceof Error || isLost) showTrouble(page instanceof Error ? `The connection is lost, so this may be out of date. Trying again. (${page.message})` : "");
  isLost = page instanceof Error;
  if (!(page instanceof Error)) draw(page, route);
  // A page that is costly to make is asked for less often, so that watching never slows a run.
  const pause = Math.min(15000, Math.max(!(page instanceof Error) && page.is_final ? 3000 : 700, 10 * (performance.now() - start)));
  if (!BUILT_IN) setTimeout(() => own === turn && !document.hidden && refresh(), pause);
}

/** @param {Page} page @param {Record<string, string>} route */
function draw(page, route) {
  const main = element("main");
  const log = main.querySelector("pre");
  const place = [route.run, route.unit, route.view === "lab"].join();
  const isNew = shown !== place;
  const isAtEnd = isNew || !log || log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
  patch(element("#top"), h("nav", {}, h("b", {}, "fanwave"), tab(BUILT_IN ? "Run" : "Runs", "#", route.view !== "lab"), tab("Lab", at({ view: "lab" }), route.view === "lab")));
  patch(main, h("main", {}, page.content));
  if (isAtEnd) main.querySelector("pre")?.scrollTo(0, 1e9);
  if (isNew && shown) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  [shown, document.title] = [place, `${plain(page.title)} · fanwave`];
}

/** @param {HTMLButtonElement} button */
async function giveOrder(button) {
  const { order, question } = button.dataset;
  const params = new URLSearchParams(button.dataset.query);
  if (order === "priority") {
    const priority = prompt(plain(question ?? ""));
    if (!priority) return;
    params.set("priority", priority.trim());
  } else if (question && !confirm(plain(question))) {
    return;
  }
  button.disabled = true;
  try {
    const { run } = await request(`do/${order}?${params}`, { method: "POST" });
    showTrouble("");
    if (order === "retry") location.hash = at({ run });
    if (order === "rm") location.hash = "";
  } catch (error) {
    showTrouble(error instanceof Error ? error.message.trim() : "It failed.");
  }
  button.disabled = false;
  refresh();
}

/** @param {string | null} theme */
function setTheme(theme) {
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  if (theme) document.documentElement.dataset.theme = theme;
  Object.assign(element("#theme"), { textContent: isDark ? "Light" : "Dark", title: "Change the theme" });
}

element("#theme").addEventListener("click", () => {
  const theme = element("#theme").textContent === "Dark" ? "dark" : "light";
  setTheme(theme);
  localStorage.setItem("theme", theme);
});
element("main").addEventListener("click", ({ target, detail: clicks }) => {
  // By the second click of a double one, another button may have come under the pointer.
  if (target instanceof HTMLButtonElement && clicks < 2) giveOrder(target);
});
element("main").addEventListener("input", ({ target }) => {
  const { name, value } = /** @type {HTMLInputElement} */ (target);
  history.replaceState(null, "", at({ ...currentRoute(), [name]: value, skip: null, before: null }));
  refresh();
});
addEventListener("hashchange", () => (showTrouble(""), refresh()));
addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
setTheme(localStorage.getItem("theme"));
