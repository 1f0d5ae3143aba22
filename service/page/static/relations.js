// The relation browser, and autocompletion of relations in the hypothesis inputs.

import { createElement, getElement } from "./dom.js";
import { formatCount, normalizeName } from "./text.js";

const MAX_BROWSER_RESULTS = 200, MAX_COMPLETIONS = 6;
const LAST_TOKEN = /(?:"[^"]*|[^\s()&|!^",]+)$/;
const UNQUOTED_NAME = /^(?!(and|or|not|except|below|count|sum|min|max)$)[\w./:#@+-]+$/i;
const TYPE_DESCRIPTIONS = { number: "a number", date: "a date", hierarchy: "a hierarchy" };

/** Return the `relations` that contain `query`: prefix matches first, then by length, or alphabetically if it is blank. */
export function findMatchingRelations(relations, query) {
  const normalizedQuery = normalizeName(query);
  const getRank = ({ text }) => Number(!normalizeName(text).startsWith(normalizedQuery));
  const matches = relations.filter(({ id, text }) => normalizeName(`${text} ${id}`).includes(normalizedQuery));
  return matches.sort((a, b) => getRank(a) - getRank(b) || (normalizedQuery ? a.text.length - b.text.length : a.text.localeCompare(b.text)));
}

/** Replace the text of `input` from `startIndex` to the cursor by a relation, and move the cursor to its operand. */
function insertRelation(input, relations, { id, label, type }, startIndex) {
  const isLabelUnique = relations.filter((other) => [other.id, other.label].map(normalizeName).includes(normalizeName(label))).length === 1;
  const name = isLabelUnique ? label : id, isValueRelation = type === "number" || type === "date";
  const token = UNQUOTED_NAME.test(name) ? name : JSON.stringify(name);
  const separator = startIndex && /[\w)"]/.test(input.value[startIndex - 1]) ? " " : "";
  input.setRangeText(`${separator}${token}${isValueRelation ? " > " : "()"}`, startIndex, input.selectionEnd, "end");
  input.focus();
  if (!isValueRelation) input.selectionStart = input.selectionEnd -= 1;
}

function renderRelationChip({ id, text, type }, onclick) {
  const typeHint = type && createElement("span", { class: "hint" }, ` ${TYPE_DESCRIPTIONS[type]}`);
  return createElement("li", {}, createElement("button", { type: "button", title: id, onclick }, createElement("bdi", {}, text), typeHint));
}

/** Show completions from `getRelations()` for the token before the cursor of `input`. */
export function attachRelationCompletion(input, getRelations) {
  const list = createElement("ul", { class: "chips completions", "aria-label": "Matching relations" });
  input.form.append(list);
  input.addEventListener("input", () => {
    const prefix = input.value.slice(0, input.selectionStart), isInQuotes = prefix.split('"').length % 2 === 0;
    const token = (isInQuotes || !/["\s]$/.test(prefix)) && prefix.slice(isInQuotes ? 0 : prefix.lastIndexOf('"') + 1).match(LAST_TOKEN)?.[0];
    const renderCompletion = (relation) =>
      renderRelationChip(relation, () => (insertRelation(input, getRelations(), relation, prefix.length - token.length), list.replaceChildren()));
    list.replaceChildren(...(token ? findMatchingRelations(getRelations(), token.replace('"', "")).slice(0, MAX_COMPLETIONS).map(renderCompletion) : []));
  });
  input.form.addEventListener("submit", () => list.replaceChildren());
}

/** List the relations from `getRelations()` that match the filter. Clicking one inserts it into `input`. */
export function attachRelationBrowser(input, getRelations) {
  const renderChip = (relation) => renderRelationChip(relation, () => insertRelation(input, getRelations(), relation, input.selectionStart));
  const showMatches = () => {
    const matches = findMatchingRelations(getRelations(), getElement("relations-filter").value), hiddenCount = matches.length - MAX_BROWSER_RESULTS;
    const hint = hiddenCount > 0 ? `and ${formatCount(hiddenCount, "more", "more")}` : matches.length ? "Click one to use it in your own hypothesis." : "None is called that.";
    getElement("relations-list").replaceChildren(...matches.slice(0, MAX_BROWSER_RESULTS).map(renderChip), createElement("li", { class: "hint" }, hint));
  };
  getElement("relations").ontoggle = getElement("relations-filter").oninput = showMatches;
}
