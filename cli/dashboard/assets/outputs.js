// The files that a unit or an item has made: a gallery, and each file on a page of its own.

const FILES_LISTED = 60;

/** @param {string} route @param {string} run @param {{name: string, content: string}} file */
const fileAddress = (route, run, { name, content }) => `${route}?${query({ run, content, name })}`;

/** @param {string} run @param {{name: string, content: string}} file @param {string} words */
const downloadLink = (run, file, words) => h("a", { href: fileAddress("file", run, file), download: file.name.split("/").at(-1) }, words);

/** @param {Route} route @param {OutputFile} file */
function tile(route, file) {
  const source = file.data ?? (BUILT_IN ? null : fileAddress(file.kind === "picture" ? "thumbnail" : "file", route.run, file));
  const face = source && ["picture", "drawing"].includes(file.kind)
    ? h("img", { src: source, alt: file.name, loading: "lazy" })
    : h("span", { class: "placeholder" }, `${file.kind}, ${size(file.bytes)}`);
  const opens = BUILT_IN ? face : link({ ...route, file: file.name }, face);
  return h("figure", { "data-key": file.name }, opens, h("figcaption", { class: "soft" }, file.name));
}

/** @param {Route} route */
async function outputsPart(route) {
  const { run, unit, item } = route;
  const row = (/** @type {OutputFile} */ file) => BUILT_IN
    ? [file.name, size(file.bytes), ""]
    : [h("a", { href: fileAddress("file", run, file), target: "_blank", rel: "noopener" }, file.name), size(file.bytes), downloadLink(run, file, "Download")];
  /** @type {Child} */
  let pages = null;
  const content = await part("outputs", { run, unit, item, find: route.files, skip: route.from }, ({ files, total, all }) => {
    const shown = files.filter((file) => file.kind !== "other");
    pages = (all > FILES_LISTED || route.files) && pager(route, "from", { shown: files.length, all: total, step: FILES_LISTED });
    return all > 0 && [
      shown.length > 0 && h("div", { class: "thumbnails", "data-key": "gallery" }, shown.map((file) => tile(route, file))),
      shown.length < files.length && table(["File", "Size", ""], files.filter((file) => file.kind === "other").map(row)),
    ];
  });
  // They stay while an answer is awaited, or typing would lose its place.
  const controls = (pages || route.files) && h("div", { class: "row", "data-key": "controls" }, !BUILT_IN && search("files", route, "Find a file"), pages);
  return h("div", { "data-key": "outputs" }, content && section("Outputs", controls, content));
}

/** @param {Route} route @returns {Promise<Page>} */
async function filePage(route) {
  const { run, unit, item } = route;
  const { files, skip, total } = await ask("outputs", { run, unit, item, find: route.files, file: route.file });
  const position = files.findIndex(({ name }) => name === route.file);
  const file = files[position];
  const turn = (/** @type {OutputFile | undefined} */ to, /** @type {string} */ label, /** @type {string} */ key) =>
    to && h("a", { href: at({ ...route, file: to.name }), "aria-keyshortcuts": key, "data-key": key }, label);
  const src = fileAddress("file", run, file);
  const shown = { class: "whole", src, "data-key": file.content };
  const whole = ["video", "audio"].includes(file.kind) ? h(file.kind, { ...shown, controls: "", preload: "metadata" })
    : file.kind === "other" ? h("a", { href: src, target: "_blank", rel: "noopener" }, "Open it as text")
    : h("img", { ...shown, alt: file.name });
  const back = { ...route, file: null, from: Math.floor((skip + position) / FILES_LISTED) * FILES_LISTED || null };
  const content = [
    h("h1", {}, link(back, unit), " / ", file.name),
    h("div", { class: "row" }, downloadLink(run, file, `Download (${size(file.bytes)})`), h("span", { class: "end soft" }, `${number(skip + position + 1)} of ${number(total)}`),
      turn(files[position - 1], "Previous", "ArrowLeft"), turn(files[position + 1], "Next", "ArrowRight")),
    section("", whole),
  ];
  return { title: file.name, content, is_final: true };
}
