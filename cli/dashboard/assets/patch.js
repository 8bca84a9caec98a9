// Bringing the page up to date in place, which keeps focus, selection, scrolling and what is playing.

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;

/** Makes the children of `live` look like those of `wanted`. @param {Element} live @param {Element} wanted */
function patch(live, wanted) {
  const fresh = [...wanted.childNodes];
  const toCome = Map.groupBy(fresh, keyOf);
  let old = live.firstChild;
  for (const node of fresh) {
    while (old && !toCome.get(keyOf(old))?.length) old = removed(old);
    toCome.get(keyOf(node))?.pop();
    if (old && keyOf(old) === keyOf(node)) {
      const next = old.nextSibling;
      patchNode(old, node);
      old = next;
    } else {
      live.insertBefore(node, old);
    }
  }
  while (old) old = removed(old);
}

/** Returns the node after it. @param {ChildNode} node */
function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @param {ChildNode} old @param {ChildNode} node */
function patchNode(old, node) {
  if (old instanceof Text && node instanceof Text) return patchText(old, node.data);
  if (!(old instanceof Element && node instanceof Element)) return;
  // The page's policy forbids copying a bar's style as an attribute.
  if (node.localName === "i") return old.replaceWith(node);
  if (old.role === "log" && wouldLosePlace(old, node)) return;
  // What a control shows is not among its attributes. Its reader may have typed on since this page was asked for.
  const value = node instanceof HTMLSelectElement ? node.value : currentRoute()[node.getAttribute("name") ?? ""] ?? "";
  if (!old.isEqualNode(node) || node.querySelector("input, select")) {
    old.getAttributeNames().filter((name) => !node.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
    [...node.attributes].filter(({ name, value }) => old.getAttribute(name) !== value).forEach(({ name, value }) => old.setAttribute(name, value));
    patch(old, node);
  }
  if ((old instanceof HTMLInputElement || old instanceof HTMLSelectElement) && old.value !== value) old.value = value;
}

/** Leaves alone the part at the start that has not changed. @param {Text} old @param {string} text */
function patchText(old, text) {
  const before = old.data;
  if (before === text) return;
  let same = 0;
  while (same < before.length && before[same] === text[same]) same++;
  old.replaceData(same, before.length - same, text.slice(same));
}

/** @param {Element} log */
const isAtEnd = (log) => log.scrollTop + log.clientHeight >= log.scrollHeight - 4;

/** @param {Element} log */
const hasSelection = (log) => getSelection()?.isCollapsed === false && log.contains(getSelection()?.anchorNode ?? null);

/** Whether somebody is reading a log, and its new text starts elsewhere, as a long one's does.
 * @param {Element} log @param {Element} wanted */
function wouldLosePlace(log, wanted) {
  const start = log.textContent.slice(0, log.textContent.lastIndexOf("\n", 500) + 1);
  return (hasSelection(log) || !isAtEnd(log)) && !wanted.textContent.startsWith(start);
}
