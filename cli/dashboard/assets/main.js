// Choosing the page by the address, keeping it up to date, and giving orders.

/** In milliseconds: between two looks at a live page, at one that has ended, and at one that lacks a part. */
const PAUSE = { live: 700, final: 3000, loading: 50 };
/** A link that takes longer than this to follow leaves the old page no longer. */
const LOADING_AFTER = 600;
/** And a page that takes this long is called out of date. */
const SILENT_AFTER = 8000;
/** A search may read a million items, so it waits for a pause in the typing. */
const TYPING_PAUSE = 250;

/** @returns {Route} */
const currentRoute = () => ({ ...(BUILT_IN && { run: BUILT_IN.run.summary.run }), ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

/** What makes a page another one, as its filters do not. @param {Route} route */
const placeOf = (route) => [route.run, route.unit, route.item, route.file, ["lab", "disk"].includes(route.view) && route.view].join();

/** @param {Route} route */
function pageFor(route) {
  if (route.view === "lab") return labPage();
  if (route.view === "disk") return diskPage(route);
  if (route.unit) return route.file ? filePage(route) : unitPage(route);
  return route.run ? runPage(route) : runsPage(route);
}

/** @param {string} title @param {string} words @returns {Page} */
const onlyWords = (title, words) => ({ title, content: section("", h("p", {}, words)) });

/** @param {string} words */
function showTrouble(words) {
  Object.assign(element("#trouble"), { textContent: plain(words), hidden: !words });
}

let turn = 0;
/** @type {Route | null} */
let shown = null;
let isLost = false;

/** @param {Route} route @param {string} why */
function showLoss(route, why) {
  isLost = true;
  showTrouble(`The connection is lost, so this may be out of date. Trying again. (${why})`);
  if (at(route) !== at(shown ?? { none: 1 })) draw(onlyWords("Not loaded", "This page could not be loaded. It will appear once the lab answers."), route);
  element("main").classList.add("stale");
}

/** Shows the page that the address names, and goes on doing so until the address changes. */
async function refresh() {
  const own = ++turn;
  const route = currentRoute();
  const isElsewhere = !shown || placeOf(shown) !== placeOf(route) || shown.view !== route.view;
  const timers = [
    setTimeout(() => own === turn && isElsewhere && draw(onlyWords("Loading", "Loading…"), route), LOADING_AFTER),
    setTimeout(() => own === turn && showLoss(route, "nothing has answered for some seconds"), SILENT_AFTER),
  ];
  /** @type {Page | Error} */
  const page = await pageFor(route).catch((error) => (error instanceof Refusal ? onlyWords("Not found", error.message) : error));
  timers.forEach(clearTimeout);
  if (own !== turn) return;
  if (page instanceof Error) {
    showLoss(route, page.message);
  } else {
    if (isLost) showTrouble("");
    isLost = false;
    element("main").classList.remove("stale");
    draw(page, route);
  }
  const pause = document.querySelector("[aria-busy]") ? PAUSE.loading : !(page instanceof Error) && page.is_final ? PAUSE.final : PAUSE.live;
  if (!BUILT_IN) setTimeout(() => own === turn && !document.hidden && refresh(), pause);
}

/** @param {Page} page @param {Route} route */
function draw(page, route) {
  const main = element("main");
  const log = main.querySelector("[role=log]");
  const isNew = !shown || placeOf(shown) !== placeOf(route);
  const follows = isNew || !log || (isAtEnd(log) && !hasSelection(log));
  const views = [tab(BUILT_IN ? "Run" : "Runs", "#", !["lab", "disk"].includes(route.view)), tab("Lab", at({ view: "lab" }), route.view === "lab"), !BUILT_IN && tab("Disk", at({ view: "disk" }), route.view === "disk")];
  const written = BUILT_IN?.run.summary.state === "in-progress"
    && h("p", { class: "notice" }, `This report was written at ${exactMoment(BUILT_IN.written)}, while the run was going. It shows the run as it was then.`);
  patch(element("#top"), h("nav", {}, h("b", {}, "fanwave"), views));
  patch(main, h("main", {}, written, page.content));
  if (follows) main.querySelector("[role=log]")?.scrollTo(0, 1e9);
  if (isNew && shown) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shown = route;
  document.title = `${plain(page.title)} · fanwave`;
}

/** @param {string} order @param {URLSearchParams} params */
const post = async (order, params) => (await request(`do/${order}?${params}`, { method: "POST" })).json();

/** Says whether its giver still wants the order, and adds to `params` what they are asked for.
 * @param {string} order @param {string} question @param {URLSearchParams} params */
async function isConfirmed(order, question, params) {
  if (order === "priority") {
    params.set("priority", prompt(plain(question))?.trim() ?? "");
    return params.get("priority") !== "";
  }
  if (order.startsWith("gc")) {
    const workers = order === "gc-workers" ? " Every worker also empties its caches of what is not in use." : "";
    return confirm(`${removal(await post("gc-preview", params), "This removes")}${workers} Go on?`);
  }
  return !question || confirm(plain(question));
}

let isOrdering = false;

/** @param {HTMLButtonElement} button */
async function giveOrder(button) {
  const { order = "", question = "" } = button.dataset;
  const params = new URLSearchParams(button.dataset.query);
  isOrdering = true;
  button.disabled = true;
  try {
    if (await isConfirmed(order, question, params)) {
      const { run } = await post(order, params);
      showTrouble("");
      if (order === "retry") location.hash = at({ run });
      if (order === "rm") location.hash = "";
    }
  } catch (error) {
    showTrouble(error instanceof Error ? error.message.trim() : "It failed.");
  }
  isOrdering = false;
  button.disabled = false;
  kept.clear();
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
  if (target instanceof HTMLButtonElement && clicks < 2 && !isOrdering) giveOrder(target);
});
element("main").addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
  const restarted = target.name === "files" ? { from: null } : ["x", "y", "attempt"].includes(target.name) ? {} : { skip: null, before: null };
  history.replaceState(null, "", at({ ...currentRoute(), [target.name]: target.value, ...restarted }));
  const own = ++turn;
  setTimeout(() => own === turn && refresh(), target instanceof HTMLInputElement ? TYPING_PAUSE : 0);
});
addEventListener("keydown", ({ key, target, altKey, metaKey }) => {
  const hasOwnKeys = target instanceof HTMLMediaElement || altKey || metaKey;
  if (!hasOwnKeys && key.startsWith("Arrow")) /** @type {HTMLElement | null} */ (document.querySelector(`[aria-keyshortcuts=${key}]`))?.click();
});
addEventListener("hashchange", () => {
  if (!(shown?.view === "disk" && currentRoute().view === "disk")) kept.clear();
  showTrouble("");
  refresh();
});
addEventListener("resize", refresh);
addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
setTheme(localStorage.getItem("theme"));
