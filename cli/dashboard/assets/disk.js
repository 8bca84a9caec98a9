// What the store holds, and clearing it out.

/** @param {Collected} collected @param {string} verb */
function removal({ removed_runs, spared_runs, bytes }, verb) {
  const spared = spared_runs.length ? ` Spared, as nobody has fetched their results: ${count(spared_runs.length, "run")}.` : "";
  return `${verb} ${count(removed_runs.length, "old run")} and ${size(bytes)} of data.${spared}`;
}

/** @param {Route} route @returns {Promise<Page>} */
async function diskPage(route) {
  const may = await ask("may", {});
  const list = await part("disk", {}, ({ runs, total_bytes, cached_bytes }) => {
    const shown = runs.slice(Number(route.skip) || 0).slice(0, PAGE);
    const row = (/** @type {RunDiskUse} */ run) =>
      [link({ run: run.run }, run.run), clipped(run.name, 60), run.user, [badge(run.state), run.pinned && " pinned"], size(run.bytes), size(run.own_bytes)];
    return [
      h("div", { class: "row" }, `The store holds ${size(total_bytes)}. Cached results use ${size(cached_bytes)} of that.`, runs.length > 0 && pager(route, "skip", { shown: shown.length, all: runs.length, step: PAGE })),
      shown.length > 0 && section("", table(["Run", "Name", "User", "State", "Size", "Only its"], shown.map(row))),
      aside("Measured when this page was opened."),
    ];
  });
  const orders = [may.collect && action("Clean up", "gc", {}), may.steer_workers && action("Clean up workers too", "gc-workers", {})];
  return { title: "Disk", content: [h("div", { class: "row" }, h("h1", {}, "Disk"), h("span", { class: "end row" }, orders)), list], is_final: true };
}
