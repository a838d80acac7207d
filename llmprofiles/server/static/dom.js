// Builds elements. Strings only ever become text nodes, so nobody's text can turn into markup.

export const byId = (id) => document.getElementById(id);

const present = (child) => child !== null && child !== undefined && child !== false;

/** An attribute that starts with "on" is a listener, and one that starts with "--" a CSS variable. */
export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (!present(value)) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter(present));
  return node;
}

/** Shows `text` in `node`, or hides the node. Unchanged text is left, or it would be read aloud again. */
export function say(node, text) {
  if (node.textContent !== (text || "")) node.textContent = text || "";
  node.hidden = !text;
}

/** Runs `rebuild`, then gives the focus back to the element with the same `data-key`. */
export function keepingFocus(parent, rebuild) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  rebuild();
  if (!key) return;
  const keyed = [...parent.querySelectorAll("[data-key]")];
  (keyed.find((node) => node.dataset.key === key) ?? keyed[0])?.focus({ preventScroll: true });
}

export function saveFile(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
