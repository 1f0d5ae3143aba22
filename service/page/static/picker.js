// A list of names as chips, with a combobox that adds to it by autocomplete or from a pasted list.

import { createElement, createIconButton } from "./dom.js";
import { normalizeName } from "./text.js";

const DEBOUNCE_MS = 80;
const MAX_CHIP_COUNT = 100;

export class NamePicker {
  #names = [];
  #suggestions = [];
  #activeIndex = -1;
  #suggestionsQuery = ""; // the input's value when the suggestions were shown
  #pendingAdditions = Promise.resolve(); // a promise chain, so that names entered in quick succession keep their order

  /**
   * Build the picker inside the element `root`.
   * `fetchSuggestions(text)` resolves to {id, label} objects, and is called for blank text only if `isEmptyQueryAllowed`.
   * `resolveName(text)` resolves to a name if `text` matches exactly one. `onChange(names)` is called after each edit.
   */
  constructor(root, { title, hint, placeholder, fetchSuggestions, resolveName, isEmptyQueryAllowed, onChange }) {
    Object.assign(this, { fetchSuggestions, resolveName, isEmptyQueryAllowed, onChange });
    this.chipList = createElement("ul", { "aria-label": title });
    this.listbox = createElement("ul", { id: `${root.id}-options`, role: "listbox", "aria-label": "Suggestions", tabindex: -1, hidden: "" });
    this.input = createElement("input", {
      id: `${root.id}-input`,
      role: "combobox",
      placeholder,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      enterkeyhint: "enter",
      "aria-autocomplete": "list",
      "aria-expanded": "false",
      "aria-controls": this.listbox.id,
      oninput: () => this.#updateSuggestions(),
      onclick: () => this.#updateSuggestions(),
      onkeydown: (event) => this.#handleKeyDown(event),
      onpaste: (event) => this.#handlePaste(event),
      onblur: () => this.#showSuggestions([]),
    });
    root.classList.add("picker");
    root.append(
      createElement("label", { for: this.input.id }, title, hint && createElement("span", { class: "hint" }, ` ${hint}`)),
      createElement("div", { class: "field" }, this.chipList, this.input),
      this.listbox,
    );
  }

  /** Show the last MAX_CHIP_COUNT of `names` as chips, and keep the focus at the same chip index. */
  render(names, getLabel, isUnknown) {
    const focusedIndex = [...this.chipList.children].findIndex((chip) => chip.contains(document.activeElement));
    this.#names = names;
    const renderChip = (name) =>
      createElement(
        "li",
        { class: isUnknown(name) ? "chip unknown" : "chip" },
        createElement("bdi", {}, getLabel(name)),
        createIconButton("×", `Remove ${getLabel(name)}`, () => this.onChange(this.#names.filter((other) => other !== name))),
      );
    const hiddenCount = names.length - MAX_CHIP_COUNT;
    const clearButton = createElement("button", { type: "button", onclick: () => this.onChange([]) }, "Remove all");
    const overflowItems = hiddenCount > 0 ? [createElement("li", { class: "hint" }, `and ${hiddenCount.toLocaleString("en")} more `, clearButton)] : [];
    this.chipList.replaceChildren(...names.slice(-MAX_CHIP_COUNT).map(renderChip), ...overflowItems);
    if (focusedIndex >= 0) (this.chipList.children[focusedIndex]?.querySelector("button") ?? this.input).focus();
  }

  /** Clear the input and append `names`, an array or a promise of one. */
  #addNames(names) {
    this.input.value = "";
    this.#showSuggestions([]);
    this.#pendingAdditions = this.#pendingAdditions.then(() => names).then((newNames) => this.onChange([...new Set([...this.#names, ...newNames])]));
  }

  async #updateSuggestions() {
    const text = this.input.value;
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    const suggestions = (text.trim() || this.isEmptyQueryAllowed) && text === this.input.value ? await this.fetchSuggestions(text).catch(() => []) : [];
    if (text !== this.input.value || document.activeElement !== this.input) return;
    this.#showSuggestions(suggestions); // none is preselected: "Roma" need not be a prefix of the intended name
  }

  #showSuggestions(suggestions, activeIndex = -1) {
    this.#suggestions = suggestions;
    this.#activeIndex = activeIndex;
    this.#suggestionsQuery = this.input.value;
    const renderOption = ({ id, label }, index) =>
      createElement(
        "li",
        {
          id: `${this.listbox.id}-${index}`,
          role: "option",
          "aria-selected": index === activeIndex,
          onmousedown: (event) => event.preventDefault(), // keeps the focus in the input
          onclick: () => this.#addNames([id]),
        },
        createElement("bdi", {}, label),
        normalizeName(id) !== normalizeName(label) && [" ", createElement("bdi", { class: "hint" }, id)],
      );
    this.listbox.replaceChildren(...suggestions.map(renderOption));
    this.listbox.hidden = !suggestions.length;
    this.listbox.children[activeIndex]?.scrollIntoView({ block: "nearest" });
    this.input.setAttribute("aria-expanded", suggestions.length > 0);
    this.input.setAttribute("aria-activedescendant", this.listbox.children[activeIndex]?.id ?? "");
  }

  #handleKeyDown(event) {
    const suggestionCount = this.#suggestions.length;
    const text = this.input.value;
    if (event.isComposing) return;
    if (suggestionCount && (event.key === "ArrowDown" || event.key === "ArrowUp")) {
      event.preventDefault();
      const nextIndex = event.key === "ArrowDown" ? this.#activeIndex + 1 : Math.max(this.#activeIndex, 0) + suggestionCount - 1;
      this.#showSuggestions(this.#suggestions, nextIndex % suggestionCount);
    } else if (event.key === "ArrowDown") {
      this.#updateSuggestions();
    } else if (event.key === "Escape") {
      this.#showSuggestions([]);
    } else if (event.key === "Backspace" && !text && !event.repeat && this.#names.length) {
      this.onChange(this.#names.slice(0, -1));
    } else if (event.key === "Enter" && (text.trim() || this.#activeIndex >= 0)) {
      const selected = text === this.#suggestionsQuery && this.#suggestions[this.#activeIndex];
      if (selected) this.#addNames([selected.id]);
      else this.#addNames(this.#parseNames(text));
    }
  }

  /** Return `text` as one name if it resolves, and otherwise split at semicolons or commas. Unknown names are flagged later. */
  async #parseNames(text) {
    const name = await this.resolveName(text.trim()).catch(() => undefined);
    return name ? [name] : splitCells(text, text.includes(";") ? ";" : ",");
  }

  #handlePaste(event) {
    const text = event.clipboardData.getData("text").trim();
    if (!/[\r\n\t,;]/.test(text)) return;
    event.preventDefault();
    if (/[\r\n\t]/.test(text)) this.#addNames(splitCells(text, "\\r\\n\\t").map((name) => name.replace(/\s*[,;]$/, "")));
    else this.#addNames(this.#parseNames(text));
  }
}

/** Split `text` at `separators`, the body of a regex character class, and remove CSV quoting from each cell. */
function splitCells(text, separators) {
  const matches = text.matchAll(new RegExp(` *"((?:[^"]|"")*)" *(?=[${separators}]|$)|[^${separators}]+`, "g"));
  return [...matches].map(([cell, quotedText]) => (quotedText?.replaceAll('""', '"') ?? cell).trim()).filter(Boolean);
}
