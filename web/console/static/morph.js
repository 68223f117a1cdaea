// Makes an element like a fresh copy of it by changing only what differs. The nodes that stay keep
// their focus, their scrolling and their selection.
const touched = new WeakSet();
addEventListener("input", (event) => touched.add(event.target));

// Only nodes with the same key stand for each other, so the focus never slips to another link.
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const link = node.matches("tr, li") ? node.querySelector("a") : node;
  const name = node.id || node.dataset.key || node.getAttribute("name") || link?.getAttribute("href");
  return `${node.nodeName} ${name || node.getAttribute("aria-label") || node.classList[0]}`;
}

// Returns true if it left some text out of date, because the reader has selected it.
export function morph(old, fresh) {
  if (old.isEqualNode(fresh) || touched.has(old)) return false;
  if (!(old instanceof Element)) {
    const selection = getSelection();
    if (!selection.isCollapsed && selection.containsNode(old, true)) return true;
    old.nodeValue = fresh.nodeValue;
    return false;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  return !old.dataset.chart && morphChildren(old, fresh);
}

function morphChildren(parent, fresh) {
  const spare = Map.groupBy(parent.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  let isBehind = false;
  for (const [old, node] of pairs) {
    // Text gives way to an element, since moving that would lose the reader's place in it.
    while (old instanceof Element && next instanceof Text) next = next.nextSibling;
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
    if (old && morph(old, node)) isBehind = true;
  }
  return isBehind;
}
