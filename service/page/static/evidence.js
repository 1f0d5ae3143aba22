// Renders, for each observed entity, the facts that make a hypothesis hold or the branch at which it fails.

import { createElement, isolateRtlNames } from "./dom.js";

/** Render a fact as a list item, after the optional text `prefix`. */
function renderFact({ head, relation, tail, inferred, plausibility }, getRelationLabel, prefix) {
  const annotations = [
    plausibility !== undefined && `plausibility ${plausibility.toFixed(2)}`,
    inferred && `inferred by ${inferred.rule ?? "the embedding"}`,
  ].filter(Boolean);
  const renderHint = (text) => text && createElement("span", { class: "hint" }, text);
  // Without <bdi>, two right-to-left names would swap positions, and the arrow would point from tail to head.
  const [headLabel, relationLabel, tailLabel] = [head.label, getRelationLabel(relation.id), tail.label].map((label) => createElement("bdi", {}, label));
  const suffix = annotations.length > 0 && ` (${annotations.join("; ")})`;
  return createElement("li", {}, renderHint(prefix), headLabel, " — ", relationLabel, " → ", tailLabel, renderHint(suffix));
}

function renderEntityEvidence({ entity, holds, facts, absent, failed, to_add, measurements = [] }, names, getRelationLabel) {
  const renderSentence = (statement) => createElement("li", {}, isolateRtlNames(statement.text, [statement.entity.label, ...names]));
  const renderFacts = (list, prefix) => list.map((fact) => renderFact(fact, getRelationLabel, prefix));
  const items = [
    measurements.map(renderSentence),
    failed.map((branch) => [renderSentence(branch), renderFacts(branch.instead, "instead: ")]),
    renderFacts(facts),
    absent.map(renderSentence),
    renderFacts(to_add, "would need: "),
  ];
  const heading = createElement("b", {}, createElement("bdi", {}, entity.label));
  const status = createElement("span", { class: "hint" }, holds ? " holds" : " fails");
  return createElement("li", { class: holds ? "holds" : "fails" }, heading, status, createElement("ul", {}, items));
}

/** Render a reply's `evidence`. `names` are the labels that can occur in its sentences. */
export const renderEvidenceList = (evidence, names, getRelationLabel) =>
  createElement("ul", { class: "evidence", "aria-label": "Evidence" }, evidence.map((item) => renderEntityEvidence(item, names, getRelationLabel)));
