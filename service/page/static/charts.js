// Charts that compare the observation with the rest of its population: match rates, and histograms for ranges.

import { createElement } from "./dom.js";
import { formatNumber, formatPercent } from "./text.js";

/** Set the CSS variable --fraction on `element`. The Content Security Policy forbids style attributes, but not this. */
function setFraction(element, fraction) {
  element.style.setProperty("--fraction", fraction);
  return element;
}

/** Render bars for the fractions of the observation and of the rest of `population` that a result concludes. */
export function renderMatchRates({ in_population: matches }, population) {
  const renderRow = (title, className, matchCount, totalCount) => [
    createElement("span", {}, title),
    createElement("span", { class: "track" }, setFraction(createElement("span", { class: `bar ${className}` }), totalCount ? matchCount / totalCount : 0)),
    createElement("span", { class: "hint" }, totalCount ? formatPercent(matchCount / totalCount) : "none"),
  ];
  return createElement(
    "div",
    { class: "match-rates", role: "group", "aria-label": "How many fit" },
    renderRow("Your list", "listed", matches.listed, population.listed),
    renderRow("The others", "others", matches.size - matches.listed, population.size - population.listed),
  );
}

/** Format a number, or a date given as an ISO string. */
const formatValue = (value) => (typeof value === "string" ? value.replace("T", " ") : value.toLocaleString("en", { maximumSignificantDigits: 7 }));

/** Render a histogram for each group. Each is scaled to its largest bin, since the observation is much the smaller group. */
export function renderDistribution({ text, bins, bounds }) {
  const renderHistogram = (title, group) => {
    const counts = bins.map((bin) => bin[group]), maxCount = Math.max(1, ...counts);
    const renderBin = ({ start, end }, index) => {
      const tooltip = `${formatValue(start)} to ${formatValue(end)}: ${formatNumber(counts[index])}`;
      return setFraction(createElement("span", { class: `column ${group}`, title: tooltip }), counts[index] / maxCount);
    };
    const boundLines = bounds.map(({ position }) => setFraction(createElement("span", { class: "bound" }), position));
    return [createElement("span", {}, title), createElement("span", { class: "histogram" }, bins.map(renderBin), boundLines)];
  };
  const boundsText = bounds.map(({ value }) => formatValue(value)).join(" and ");
  const axisLabels = [bins[0].start, bins.at(-1).end].map((value) => createElement("span", {}, formatValue(value)));
  return createElement(
    "div",
    { class: "distribution", role: "group", "aria-label": `Distribution of ${text}` },
    createElement("span", { class: "hint caption" }, "By ", createElement("bdi", {}, text), `; the line is at ${boundsText}`),
    renderHistogram("Your list", "listed"),
    renderHistogram("The others", "others"),
    createElement("span", { class: "hint axis" }, axisLabels),
  );
}
