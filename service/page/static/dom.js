// DOM helpers. Every string child becomes a text node, so no label is ever parsed as markup.

/** Set `attributes` (`on…` ones as listeners) on `element`, and append `children`, flattened and without falsy items. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const createElement = (tag, attributes, ...children) => populateElement(document.createElement(tag), attributes, children);

export const createSvgElement = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const getElement = (id) => document.getElementById(id);

export const createIconButton = (icon, label, onclick) =>
  createElement("button", { type: "button", title: label, "aria-label": label, onclick }, icon);

/** Copy `text` to the clipboard, and briefly confirm that on `button`. */
export async function copyToClipboard(button, text) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    prompt("Copy this:", text); // the Clipboard API is unavailable over plain HTTP
    return;
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = label), 1500);
}

/** Save the text `csv` as `fileName`, with a byte-order mark, without which Excel misreads non-ASCII characters. */
export function downloadCsv(fileName, csv) {
  const href = URL.createObjectURL(new Blob(["\ufeff", csv], { type: "text/csv" }));
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const RTL_CHARACTER = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u202a-\u202e\u2066-\u2069\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

/** Return `text` with each right-to-left name of `names` in a <bdi>, so that it cannot reorder the adjacent words. */
export function isolateRtlNames(text, names) {
  const rtlNames = names.filter((name) => RTL_CHARACTER.test(name) && text.includes(name)).sort((a, b) => b.length - a.length);
  if (!rtlNames.length) return text;
  const pattern = new RegExp(`(${rtlNames.map((name) => name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`);
  return text.split(pattern).map((part, index) => (index % 2 ? createElement("bdi", {}, part) : part));
}
