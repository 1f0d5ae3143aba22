// The page's entry point. A change to the view state updates the URL, the form and the hypotheses.

import { hasApiKey, sendRequest, setApiKey } from "./api.js";
import { renderCard } from "./card.js";
import { copyToClipboard, createElement, downloadCsv, getElement } from "./dom.js";
import { getNameType, NAME_FIELDS, QueryForm } from "./form.js";
import { formatCount, formatNumber, normalizeName } from "./text.js";
import { buildHypothesesRequest, buildScoreRequest, createDefaultState, formatStateUrl, getGraphFields, readStateFromUrl } from "./state.js";

const MAX_UNKNOWN_NAMES_SHOWN = 20;
const MAX_OUTSIDE_NAMES_SHOWN = 8;
const COMPARISON_FIELDS = ["counterexamples", "population", "negatives"]; // their names are read in the context of the observation
const labels = { entity: new Map(), relation: new Map() }; // by name type, from id to label
let state, form, abortController, relations;

/** Merge `fields` into the state, add a history entry, and refresh the results. */
function updateState(fields) {
  state = { ...state, evidence: [], ...fields };
  history.pushState(null, "", formatStateUrl(state));
  refreshResults();
}

/** Call `updateState(fields)` from a result's button. The button gets removed, so the focus moves to the status line. */
function updateStateFromResults(fields) {
  getElement("status").focus({ preventScroll: true });
  updateState(fields);
}

/** Return every name field after `transform(names, nameType)`. A name resolves the same way in all of them. */
const mapNameFields = (transform) =>
  Object.fromEntries(NAME_FIELDS.map((field) => [field, [...new Set(transform(state[field], getNameType(field)))]]));

/** Return a Set of the names in `unknownNames` for each name type. */
function groupNamesByType(unknownNames) {
  const selectNames = (nameType) => new Set(unknownNames.filter(({ kind }) => kind === nameType).map(({ name }) => name));
  return { entity: selectNames("entity"), relation: selectNames("relation") };
}

/** Return every name field without the names in `unknownNames`. */
function omitNames(unknownNames) {
  const omittedNames = groupNamesByType(unknownNames);
  return mapNameFields((names, nameType) => names.filter((name) => !omittedNames[nameType].has(name)));
}

const renderProblem = (text, ...children) => createElement("p", { class: "row" }, createElement("span", { class: "problem" }, text), children);

/** Render the message for an unresolved name, with buttons that replace it by a suggestion or remove it. */
function renderUnknownName({ name, kind, reason, suggestions, hint }) {
  const replaceName = (ids) =>
    updateStateFromResults(mapNameFields((names, nameType) => names.flatMap((other) => (nameType === kind && other === name ? ids : [other]))));
  const renderSuggestion = ({ id, label, description }) => {
    if (kind === "entity") labels.entity.set(id, label);
    return createElement("button", { onclick: () => replaceName([id]) }, reason === "ambiguous" ? `${label}, ${description || id}` : label);
  };
  const cause = reason === "unknown" ? "was not recognised" : "can mean several things";
  const text = `“\u2068${name}\u2069” ${cause}, and was left out.${hint ? ` ${hint}` : ""}${suggestions.length ? " Did you mean:" : ""}`;
  return renderProblem(text, suggestions.map(renderSuggestion), createElement("button", { onclick: () => replaceName([]) }, "Remove it"));
}

/** Request hypotheses for the state, and retry without any unknown names. `sentState` is the state that was answered. */
async function fetchHypotheses(signal) {
  try {
    return { sentState: state, unknownNames: [], reply: await sendRequest("hypotheses", buildHypothesesRequest(state), signal) };
  } catch (error) {
    const unknownNames = error.unknown;
    if (!unknownNames?.length) throw error;
    const sentState = { ...state, ...omitNames(unknownNames) };
    if (state.population.length && !sentState.population.length) throw error; // an empty population would be inferred instead
    const reply = sentState.observation.length ? await sendRequest("hypotheses", buildHypothesesRequest(sentState), signal) : undefined;
    return { sentState, unknownNames, reply };
  }
}

/** Return the status line for a hypotheses reply. */
function formatStatus({ hypotheses, cut_short, population: { outside, inferred } }) {
  const omittedCount = outside.length - MAX_OUTSIDE_NAMES_SHOWN;
  const names = outside.slice(0, MAX_OUTSIDE_NAMES_SHOWN).map(({ label }) => `\u2068${label}\u2069`).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
  return [
    outside.length > 0 && `${inferred ? "Of another kind, and so left out of the test" : "Not among those to compare with, and so added to them"}: ${names}.`,
    cut_short && "The time limit cut the search short.",
    hypotheses.some(({ extra }) => extra.length) && "Where others fit too, + adds one to your list and − rules it out.",
  ].filter(Boolean).join(" ");
}

/** POST `request` to `route`, and save the CSV reply as `fileStem`.csv. */
const downloadReplyAsCsv = (fileStem, route, request) =>
  sendRequest(route, request, undefined, "text/csv").then(
    (csv) => downloadCsv(`${fileStem}.csv`, csv),
    (error) => showProblems([...getElement("problems").children, renderProblem(error.message)]),
  );

/** Return the callbacks of the cards that answer `sentState`. */
function createCardContext(sentState) {
  const fetchScore = (hypothesis, options) => sendRequest("score", buildScoreRequest(sentState, hypothesis, options));
  return {
    getRelationLabel: (id) => labels.relation.get(id) ?? id,
    getRelationLabels: () => labels.relation.values(),
    fetchDistributions: async ({ hypothesis }) => (await fetchScore(hypothesis, { distributions: true })).distributions,
    fetchEvidence: async ({ hypothesis }) => (await fetchScore(hypothesis, { evidence: true })).evidence,
    downloadConclusion: ({ hypothesis }, fileStem, exclude) =>
      downloadReplyAsCsv(fileStem, "conclusions", { ...getGraphFields(sentState), hypothesis, exclude, limit: null }),
    isEvidenceOpen: ({ syntax }) => state.evidence.includes(syntax),
    setEvidenceOpen({ syntax }, isOpen) {
      state.evidence = isOpen ? [...state.evidence, syntax] : state.evidence.filter((other) => other !== syntax);
      history.replaceState(null, "", formatStateUrl(state));
    },
    addEntity(field, { id, label }) {
      labels.entity.set(id, label);
      updateStateFromResults({ [field]: [...new Set([...state[field], id])] });
    },
  };
}

/** Replace each name that resolves to exactly one entity by its id, so that two spellings become one chip. */
async function resolveEntityNames(signal) {
  const fields = NAME_FIELDS.filter((field) => getNameType(field) === "entity" && state[field].some((name) => !labels.entity.has(name)));
  const getContext = (field) => (COMPARISON_FIELDS.includes(field) ? { observation: state.observation } : {});
  const replies = await Promise.all(fields.map((field) => sendRequest("entities", { names: state[field], ...getContext(field) }, signal)));
  signal.throwIfAborted();
  for (const [fieldIndex, field] of fields.entries()) {
    const { entities } = replies[fieldIndex];
    for (const entity of entities) if (entity) labels.entity.set(entity.id, entity.label);
    // In a list, a value such as an e-mail address means its row. In a control it means itself, so the name is kept.
    const canBeValue = field.endsWith("_entities") && labels.relation.has("row_of");
    const getId = (name, entity) => (entity && (!canBeValue || normalizeName(entity.label) === normalizeName(name)) ? entity.id : name);
    state = { ...state, [field]: [...new Set(state[field].map((name, index) => getId(name, entities[index])))] };
  }
  history.replaceState(null, "", formatStateUrl(state));
  form.render(state);
}

/** Fetch the relations and their labels. An update can add relations while the page is open. */
async function loadRelations() {
  ({ relations } = await sendRequest("relations"));
  for (const { id, text } of relations) labels.relation.set(id, text);
}

const collectRelationIds = (tree) =>
  [tree.relation ?? [], tree.relations ?? [], (tree.path ?? []).map(collectRelationIds), [tree.of ?? []].flat().map(collectRelationIds)].flat(Infinity);

/** Return the sentence that says how many of the observation's names are in `sentState`. */
function formatRecognizedCount(sentState) {
  const nameCount = state.observation.length, recognizedCount = sentState.observation.length;
  if (recognizedCount === nameCount) return `Recognised ${nameCount > 1 ? `all ${formatNumber(nameCount)}` : "it"}.`;
  return `Recognised ${formatNumber(recognizedCount)} of ${formatCount(nameCount, "name", "names")}.`;
}

/** Update the results area. While `isBusy`, only the status changes and the previous results stay. */
function showResults({ summary = "", status = "", recognizedText = "", problems = [], cards = [], isBusy = false, onDownload }) {
  getElement("status").textContent = status;
  getElement("results").setAttribute("aria-busy", isBusy);
  if (isBusy) return;
  getElement("summary").textContent = summary;
  getElement("recognized").textContent = recognizedText;
  getElement("download").hidden = !onDownload;
  getElement("download").onclick = onDownload;
  getElement("results").replaceChildren(...cards);
  showProblems(problems);
}

/** Show `problems`. Their container is sticky when below the viewport, so it needs scrolling to only when above it. */
function showProblems(problems) {
  const container = getElement("problems"), previousText = container.textContent;
  container.replaceChildren(...problems);
  if (container.textContent.length > previousText.length && container.getBoundingClientRect().top < 0) container.scrollIntoView();
}

/** Abort any pending requests, then fetch and show the results for the state. */
async function refreshResults() {
  abortController?.abort();
  const { signal } = (abortController = new AbortController());
  form.render(state);
  showResults({ status: state.chance ? "Searching, and trying random lists…" : "Searching…", isBusy: true });
  try {
    await resolveEntityNames(signal);
    if (!state.observation.length) return showResults({ status: "Add two or more names, or try an example." });
    const { sentState, unknownNames, reply } = await fetchHypotheses(signal);
    const indexByName = new Map(NAME_FIELDS.flatMap((field) => state[field]).map((name, index) => [name, index]));
    unknownNames.sort((a, b) => indexByName.get(a.name) - indexByName.get(b.name));
    const problems = unknownNames.slice(0, MAX_UNKNOWN_NAMES_SHOWN).map(renderUnknownName);
    if (unknownNames.length > MAX_UNKNOWN_NAMES_SHOWN) {
      const removeAllButton = createElement("button", { onclick: () => updateStateFromResults(omitNames(unknownNames)) }, "Remove them all");
      const countText = formatCount(unknownNames.length - MAX_UNKNOWN_NAMES_SHOWN, "more name was", "more names were");
      problems.push(renderProblem(`${countText} left out too.`, removeAllButton));
    }
    const results = [...(reply?.hypotheses ?? [])];
    if (reply && state.own) {
      await sendRequest("score", buildScoreRequest(sentState, state.own, { counterexamples: sentState.counterexamples }), signal).then(
        (userResult) => results.unshift(userResult),
        (error) => problems.push(renderProblem(error.message)),
      );
    }
    if (results.some(({ hypothesis }) => collectRelationIds(hypothesis).some((id) => !labels.relation.has(id)))) await loadRelations();
    signal.throwIfAborted();
    form.render(state, groupNamesByType(unknownNames));
    const cards = results.map((result) => renderCard(result, reply, createCardContext(sentState)));
    const onDownload = reply?.hypotheses.length > 0 && (() => downloadReplyAsCsv("findings", "hypotheses", { ...buildHypothesesRequest(sentState), chance: false }));
    showResults({ summary: reply?.summary, status: reply && formatStatus(reply), recognizedText: formatRecognizedCount(sentState), problems, cards, onDownload });
  } catch (error) {
    if (!signal.aborted) showResults({ problems: [renderProblem(error.message, createElement("button", { onclick: refreshResults }, "Try again"))] });
  }
}

function showExamples(examples) {
  const renderButton = ({ title, controls, ...fields }) =>
    createElement("button", { onclick: () => updateState({ ...createDefaultState(), ...fields, ...controls }) }, title);
  getElement("examples").replaceChildren(createElement("span", { class: "hint" }, "Try:"), ...examples.map(renderButton));
  getElement("examples").hidden = !examples.length;
}

/** Load the graph's description, build the form, and show the state in the URL. It runs again after a key is entered. */
async function initializePage() {
  let graph;
  try {
    [graph] = await Promise.all([sendRequest("graph"), loadRelations()]);
  } catch (error) {
    return showResults({ problems: error.status === 401 ? [] : [renderProblem(error.message, createElement("button", { onclick: initializePage }, "Try again"))] });
  }
  const factCount = Object.values(graph.facts).reduce((sum, count) => sum + count);
  getElement("graph-size").textContent = `${formatCount(graph.entities, "thing", "things")}, ${formatCount(factCount, "fact", "facts")}`;
  showExamples(graph.examples);
  form ??= new QueryForm(graph, labels, () => relations, updateState);
  getElement("key-form").hidden = true;
  getElement("query").hidden = false;
  state = readStateFromUrl();
  if (!state.observation.length) getElement("observation-input").focus();
  refreshResults();
}

addEventListener("api-key-required", () => {
  getElement("key-form").hidden = false;
  getElement("key-problem").textContent = hasApiKey() ? "The server refused that key." : "";
  getElement("key").focus();
});
addEventListener("popstate", () => {
  if (!form) return;
  state = readStateFromUrl();
  refreshResults();
});
getElement("key-form").onsubmit = (event) => {
  event.preventDefault();
  setApiKey(getElement("key").value.trim());
  initializePage();
};
getElement("copy-link").onclick = (event) => copyToClipboard(event.currentTarget, location.href);
getElement("clear").onclick = () => {
  form.discardDrafts();
  updateState(createDefaultState());
};
// Ignore the second click of a double click: the first can remove a chip and move another under the pointer.
addEventListener("click", (event) => {
  if (event.detail <= 1 || !event.target.closest("button")) return;
  event.stopPropagation();
  event.preventDefault();
}, { capture: true });
initializePage();
