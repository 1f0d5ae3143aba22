// The query form. It renders the view state, and reports each edit as the fields that changed.

import { sendRequest } from "./api.js";
import { GRAPH_DESCRIPTIONS, OBJECTIVE_DESCRIPTIONS, PATTERN_DESCRIPTIONS, STRATEGY_DESCRIPTIONS } from "./descriptions.js";
import { createElement, getElement } from "./dom.js";
import { NamePicker } from "./picker.js";
import { attachRelationBrowser, attachRelationCompletion, findMatchingRelations } from "./relations.js";
import { createDefaultState, NAME_CONTROL_FIELDS } from "./state.js";
import { normalizeName } from "./text.js";

const MAX_ENTITY_SUGGESTIONS = 8, MAX_RELATION_SUGGESTIONS = 100;
const HYPOTHESIS_FIELDS = ["own", "among"];
const CHECKBOX_FIELDS = ["chance", "include_inferred"];
const PICKER_TEXTS = {
  observation: { title: "Explain these", placeholder: "Type a name, or paste a list" },
  counterexamples: { title: "But not these", hint: "optional: nothing that fits them is suggested" },
  population: { title: "Among these", hint: "what could have been on the list; worked out if left empty" },
  negatives: { title: "Or against these", hint: "known not to belong, though some may be mislabelled" },
  require_entities: { title: "Must name these entities" },
  require_relations: { title: "Must use these relations" },
  forbid_entities: { title: "Must not name these entities" },
  forbid_relations: { title: "Must not use these relations" },
};

/** The state's fields that hold lists of names. */
export const NAME_FIELDS = Object.keys(PICKER_TEXTS);
export const getNameType = (field) => (field.endsWith("relations") ? "relation" : "entity");

export class QueryForm {
  /** `labels` has a Map from id to label for each name type, to which suggested entities are added. */
  constructor(graph, labels, getRelations, onChange) {
    const pickerOptionsByType = {
      entity: {
        async fetchSuggestions(text) {
          const { entities } = await sendRequest(`entities?${new URLSearchParams({ q: text.slice(0, 200), limit: MAX_ENTITY_SUGGESTIONS })}`);
          for (const { id, label } of entities) labels.entity.set(id, label);
          return entities;
        },
        resolveName: async (text) => ((await sendRequest("entities", { names: [text] })).entities[0] ? text : undefined),
        isEmptyQueryAllowed: false,
      },
      relation: {
        fetchSuggestions: async (text) =>
          findMatchingRelations(getRelations(), text).map(({ id, text: label }) => ({ id, label })).slice(0, MAX_RELATION_SUGGESTIONS),
        resolveName: async (text) => getRelations().find((relation) => normalizeName(relation.text) === normalizeName(text))?.id,
        isEmptyQueryAllowed: true,
      },
    };
    this.labels = labels;
    this.pickers = NAME_FIELDS.map((field) => [
      field,
      new NamePicker(getElement(field), { ...PICKER_TEXTS[field], ...pickerOptionsByType[getNameType(field)], onChange: (names) => onChange({ [field]: names }) }),
    ]);

    this.patternCheckboxes = Object.keys(PATTERN_DESCRIPTIONS).map((value) => createElement("input", { type: "checkbox", value }));
    const renderPatternLabel = (checkbox) =>
      createElement("label", {}, checkbox, ` ${PATTERN_DESCRIPTIONS[checkbox.value]}`, createElement("span", { class: "hint" }, ` ${checkbox.value}`));
    getElement("patterns").append(...this.patternCheckboxes.map(renderPatternLabel));
    getElement("patterns").onchange = () => onChange({ patterns: this.patternCheckboxes.filter(({ checked }) => checked).map(({ value }) => value) });

    this.selectValues = {
      objective: ["default", "support", "fit"],
      max_projections: [0, 1, 2, 3, 4, 5],
      strategy: graph.strategies,
      graph: ["all", "valid", "train"],
      top_k: [1, 3, 5, 10, 20],
    };
    for (const [field, values] of Object.entries(this.selectValues)) {
      const descriptions = { objective: OBJECTIVE_DESCRIPTIONS, strategy: STRATEGY_DESCRIPTIONS, graph: GRAPH_DESCRIPTIONS }[field] ?? { 0: "any number" };
      getElement(field).append(...values.map((value) => createElement("option", { value }, descriptions[value] ?? String(value))));
      getElement(field).onchange = () => onChange({ [field]: values[getElement(field).selectedIndex] });
    }
    for (const field of CHECKBOX_FIELDS) getElement(field).onchange = () => onChange({ [field]: getElement(field).checked });
    for (const field of HYPOTHESIS_FIELDS) {
      attachRelationCompletion(getElement(field), getRelations);
      getElement(`${field}-form`).onsubmit = (event) => (event.preventDefault(), onChange({ [field]: getElement(field).value.trim() }));
    }
    attachRelationBrowser(getElement("own"), getRelations);
    getElement("inferred-option").hidden = !graph.has_inferred;
  }

  /** Make the next `render` overwrite any text that was typed but not submitted. */
  discardDrafts() {
    this.renderedState = undefined;
  }

  /** Set every control from `state`. `unknownNames` has a Set of the names to flag for each name type. */
  render(state, unknownNames = { entity: new Set(), relation: new Set() }) {
    for (const [field, picker] of this.pickers) {
      const nameType = getNameType(field);
      picker.render(state[field], (name) => this.labels[nameType].get(name) ?? name, (name) => unknownNames[nameType].has(name));
    }
    for (const checkbox of this.patternCheckboxes) checkbox.checked = state.patterns.includes(checkbox.value);
    for (const field of Object.keys(this.selectValues)) getElement(field).value = state[field];
    for (const field of CHECKBOX_FIELDS) getElement(field).checked = state[field];
    // Unsubmitted text is not in the state, and is kept until that field of the state changes.
    for (const field of HYPOTHESIS_FIELDS) if (state[field] !== this.renderedState?.[field]) getElement(field).value = state[field];
    this.renderedState = state;
    if (state.population.length || state.negatives.length || state.among) getElement("comparison").open = true;

    const defaults = createDefaultState();
    const controlFields = [...NAME_CONTROL_FIELDS, "patterns", "own", ...Object.keys(this.selectValues)];
    const changedCount = controlFields.filter((field) => String(state[field]) !== String(defaults[field])).length;
    getElement("controls-count").textContent = changedCount ? ` (${changedCount} set)` : "";
  }
}
