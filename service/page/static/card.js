// The card of one scored hypothesis, `result`. `context` has the callbacks from app.js: labels, requests and state changes.

import { renderDistribution, renderMatchRates } from "./charts.js";
import { PATTERN_DESCRIPTIONS } from "./descriptions.js";
import { copyToClipboard, createElement, createIconButton, isolateRtlNames } from "./dom.js";
import { renderQueryGraph } from "./drawing.js";
import { renderEvidenceList } from "./evidence.js";
import { formatCount, formatNumber, formatPercent } from "./text.js";

const INITIAL_CHIP_COUNT = 12;
const MAX_CHIP_COUNT = 1000;
const SIGNIFICANCE_LEVEL = 0.05;

/** Render `entities` as a row of chips. `totalCount` includes those that the reply omits; `renderSuffix` adds to a chip. */
function renderChipRow(title, ariaLabel, className, entities, totalCount, renderSuffix) {
  if (!totalCount) return [];
  const list = createElement("ul", { class: "chips", "aria-label": ariaLabel, tabindex: -1 });
  const renderChip = (entity) =>
    createElement("li", { class: `chip ${className}` }, createElement("bdi", { title: entity.id }, entity.label), renderSuffix(entity));
  const showChips = (maxCount) => {
    const visibleEntities = entities.slice(0, maxCount);
    const expandList = () => (showChips(MAX_CHIP_COUNT), list.focus());
    const remainderText = `${(totalCount - visibleEntities.length).toLocaleString("en")} more`;
    list.replaceChildren(...visibleEntities.map(renderChip));
    if (visibleEntities.length < Math.min(entities.length, MAX_CHIP_COUNT)) {
      list.append(createElement("li", {}, createElement("button", { onclick: expandList }, remainderText)));
    } else if (visibleEntities.length < totalCount) {
      list.append(createElement("li", { class: "hint" }, `and ${remainderText}`));
    }
  };
  showChips(INITIAL_CHIP_COUNT);
  return [createElement("dt", {}, `${title} (${totalCount.toLocaleString("en")})`), createElement("dd", {}, list)];
}

/** Render the covered, missing, wrongly included and extra entities of `result`. */
function renderEntityRows(result, observation, context) {
  const missingIds = new Set(result.missing.map(({ id }) => id));
  const covered = observation.filter(({ id }) => !missingIds.has(id));
  const inferredIds = new Set(result.conclusion.inferred?.entities.map(({ id }) => id));
  const wronglyIncluded = result.wrongly_included ?? [], wronglyIncludedIds = new Set(wronglyIncluded.map(({ id }) => id));
  const extra = result.extra.filter(({ id }) => !wronglyIncludedIds.has(id));
  const extraCount = result.conclusion.size - covered.length - wronglyIncluded.length;
  const renderInferredHint = ({ id }) => inferredIds.has(id) && createElement("span", { class: "hint" }, "inferred");
  const renderPlausibility = (entity) => "plausibility" in entity && createElement("span", { class: "hint" }, `plausibility ${entity.plausibility.toFixed(2)}`);
  const renderActions = (entity) => [
    renderInferredHint(entity),
    createIconButton("+", `Add ${entity.label} to the observation`, () => context.addEntity("observation", entity)),
    createIconButton("−", `Make ${entity.label} a counter-example`, () => context.addEntity("counterexamples", entity)),
  ];
  return createElement(
    "dl",
    {},
    renderChipRow("Fit", "Covered", "covered", covered, covered.length, renderInferredHint),
    renderChipRow("Do not fit", "Missing", "missing", result.missing, missingIds.size, renderPlausibility),
    renderChipRow("Wrongly included", "Wrongly included", "missing", wronglyIncluded, wronglyIncluded.length, renderInferredHint),
    renderChipRow("Not listed, but fit", "Extra", "extra", extra, extraCount, renderActions),
  );
}

const formatPValue = (pValue) => (pValue < 0.001 ? pValue.toExponential(0) : String(Number(pValue.toPrecision(2))));

/** Render a result's metrics under their technical names, each with its definition. */
function renderMetrics({ p_value, lift, jaccard, precision, recall, pattern, source }) {
  const rows = [
    [`p-value ${formatPValue(p_value)}`, "At most how often a random list has anything this striking, allowing for every description that could be tried."],
    [`Lift ${formatNumber(lift)}`, "How many times likelier something is to be on your list if it fits."],
    [`Jaccard ${jaccard.toFixed(2)}`, "The match: what is both listed and fits, out of all that is either."],
    [`Precision ${precision.toFixed(2)}`, "The share of all that fits which is on your list."],
    [`Recall ${recall.toFixed(2)}`, "The share of your list that fits."],
    pattern && [`Pattern ${pattern}`, `Its shape: ${PATTERN_DESCRIPTIONS[pattern]}.`],
    source && [`From ${source}`, "What proposed it."],
  ];
  const renderRow = ([term, definition]) => [createElement("dt", {}, term), createElement("dd", {}, definition)];
  return createElement("dl", { class: "metrics" }, rows.filter(Boolean).map(renderRow));
}

/** Return `pValue` as a sentence with "1 in N", where N is rounded down to one significant digit. */
function formatOdds(pValue) {
  const magnitude = 10 ** Math.floor(Math.log10(1 / pValue)), denominator = Math.floor(1 / pValue / magnitude) * magnitude;
  return `Luck would show anything this striking in at most 1 in ${denominator >= 1e6 ? "a million" : formatNumber(denominator)} random lists.`;
}

/** Render whether a result is significant in `population`, with the counts behind that. */
function renderSignificance({ p_value, in_population: matches, chance, wrongly_included: wronglyIncluded = [] }, population) {
  const isSignificant = p_value <= SIGNIFICANCE_LEVEL;
  const listedText = `${formatNumber(matches.listed)} of ${formatNumber(population.listed)} listed`;
  const othersText = `${formatNumber(matches.size - matches.listed)} of ${formatNumber(population.size - population.listed)} others`;
  return createElement(
    "p",
    { class: isSignificant ? "significance significant" : "significance" },
    createElement("b", {}, isSignificant ? "Stands out" : "Could be chance"),
    `. True of ${listedText}, and ${othersText}. `,
    isSignificant && formatOdds(p_value),
    wronglyIncluded.length > 0 && createElement("span", { class: "problem" }, ` It includes ${formatCount(wronglyIncluded.length, "entity", "entities")} that you ruled out.`),
    chance && [createElement("br", {}), `Chance test: ${chance.as_good} of ${formatCount(chance.trials, "random list", "random lists")} did as well.`],
  );
}

const hasRange = (tree) => tree.op === "range" || "path" in tree || [tree.of ?? []].flat().some(hasRange);

/** Render the match rates of `result`. The histograms of its ranges are appended once they have been fetched. */
function renderCharts(result, population, context) {
  const container = createElement("div", { class: "charts" }, renderMatchRates(result, population));
  if (hasRange(result.hypothesis)) {
    context.fetchDistributions(result).then(
      (distributions) => container.append(...distributions.map(renderDistribution)),
      (error) => container.append(createElement("p", { class: "problem" }, error.message)),
    );
  }
  return container;
}

/** Return a toggle button and its panel, which the async `renderContent()` fills whenever it opens. */
function createDisclosure(label, renderContent, isInitiallyOpen = false, onToggle = () => {}) {
  const panel = createElement("div", { hidden: "" });
  const button = createElement("button", { "aria-expanded": false, onclick: () => (onToggle(panel.hidden), setOpen(panel.hidden)) }, label);
  async function setOpen(isOpen) {
    panel.hidden = !isOpen;
    button.setAttribute("aria-expanded", isOpen);
    if (isOpen) panel.replaceChildren(await renderContent().catch((error) => createElement("p", { class: "problem" }, error.message)));
  }
  if (isInitiallyOpen) setOpen(true);
  return [button, panel];
}

/** Render a result's hypothesis in each query language that the reply has. */
function renderQueries({ syntax, logic, cypher, sparql }) {
  const queries = Object.entries({ Syntax: syntax, Logic: logic, Cypher: cypher, SPARQL: sparql }).filter(([, text]) => text);
  const renderRow = ([language, text]) => [createElement("dt", {}, language), createElement("dd", {}, createElement("pre", {}, text))];
  return createElement("dl", {}, queries.map(renderRow));
}

/** Render the card of `result`, for the observation and the population of a hypotheses reply. */
export function renderCard(result, { observation, population }, context) {
  const anchorLabels = new Map(result.anchors.map(({ id, label }) => [id, label]));
  const labeler = { getEntityLabel: (id) => anchorLabels.get(id), getRelationLabel: context.getRelationLabel };
  const names = [...anchorLabels.values(), ...context.getRelationLabels()];
  const renderEvidence = async () => renderEvidenceList(await context.fetchEvidence(result), names, context.getRelationLabel);
  const disclosures = [
    createDisclosure("Evidence", renderEvidence, context.isEvidenceOpen(result), (isOpen) => context.setEvidenceOpen(result, isOpen)),
    createDisclosure("Figures", async () => renderMetrics(result)),
    createDisclosure("Queries", async () => renderQueries(result)),
  ];
  const renderCopyButton = (language, text) =>
    text && createElement("button", { onclick: (event) => copyToClipboard(event.currentTarget, text) }, `Copy ${language}`);
  const renderDownloadButton = (label, fileStem, excludedIds) =>
    createElement("button", { onclick: () => context.downloadConclusion(result, fileStem, excludedIds) }, label);
  const buttons = [
    disclosures.map(([button]) => button),
    renderCopyButton("Cypher", result.cypher),
    renderCopyButton("SPARQL", result.sparql),
    renderDownloadButton("Download all as CSV", "conclusion", []),
    result.extra.length > 0 && renderDownloadButton("Download who else fits", "unlisted", observation.map(({ id }) => id)),
  ];
  const title = "What is both on your list and fits, out of all that is either";
  const score = createElement("span", { class: "score", title }, createElement("span", { class: "hint" }, "match "), formatPercent(result.jaccard));
  const queryGraph = createElement("figure", { tabindex: 0 }, renderQueryGraph(result.hypothesis, result.text, labeler));
  return createElement(
    "article",
    { class: "panel card" },
    createElement("header", {}, createElement("h2", {}, isolateRtlNames(result.text, names)), !result.source && createElement("span", { class: "chip" }, "yours"), score),
    renderSignificance(result, population),
    createElement("div", { class: "card-body" }, renderCharts(result, population, context), queryGraph),
    renderEntityRows(result, observation, context),
    createElement("div", { class: "row" }, buttons),
    disclosures.map(([, panel]) => panel),
  );
}
