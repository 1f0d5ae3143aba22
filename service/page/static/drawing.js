// Draws a hypothesis as its query graph: anchors on the left, variables in the middle, and the target on the right.

import { createSvgElement } from "./dom.js";

// In pixels.
const ANCHOR_WIDTH = 124, COLUMN_WIDTH = 160, NODE_RADIUS = 13, CURVE_WIDTH = 34, MARGIN = 8;
const LINE_HEIGHT = 14, ROW_GAP = 12, MAX_TEXT_WIDTH = 108;

const measuringContext = document.createElement("canvas").getContext("2d");
measuringContext.font = "12px system-ui, sans-serif";
const measureTextWidth = (text) => measuringContext.measureText(text).width;

const COMPARISON_SYMBOLS = { gt: ">", gte: "≥", lt: "<", lte: "≤" };

function formatBounds(tree) {
  if (tree.gte !== undefined && tree.gte === tree.lte) return `= ${tree.gte}`;
  return Object.entries(COMPARISON_SYMBOLS).filter(([name]) => name in tree).map(([name, symbol]) => `${symbol} ${tree[name]}`).join(" ");
}

/** Convert the hypothesis `tree` to a node, whose `inputs` are its incoming edges. */
function buildNode(tree) {
  if (tree.op === "entity") return { id: tree.id, inputs: [] };
  if (tree.op === "any") return { inputs: [] };
  if (tree.op === "range") return { text: formatBounds(tree), inputs: [] };
  if (tree.op === "below") return { operator: "or under", inputs: [{ isNegated: false, relations: tree.relations, isInverse: true, source: buildNode(tree.of) }] };
  if (tree.path) {
    const pathTree = tree.path.reduceRight((of, edgeType) => ({ op: "project", ...edgeType, of }), tree.of);
    return { operator: `${tree.op} ${formatBounds(tree)}`, aggregatedRelation: tree.relation, inputs: [buildEdge(pathTree)] };
  }
  const hasBranches = Array.isArray(tree.of);
  return { operator: hasBranches ? tree.op : undefined, inputs: (hasBranches ? tree.of : [tree]).map(buildEdge).sort((a, b) => a.isNegated - b.isNegated) };
}

/** Convert `tree` to an edge. A projection, negated or not, becomes the edge itself, and needs no node. */
function buildEdge(tree) {
  const isNegated = tree.op === "not";
  const branch = isNegated ? tree.of : tree;
  if (branch.op !== "project") return { isNegated, source: buildNode(branch) };
  return { isNegated, relations: [branch.relation], isInverse: branch.inverse, source: buildNode(branch.of) };
}

/** Split `text` into lines of at most MAX_TEXT_WIDTH, between words, or between the graphemes of a wider word. */
function wrapText(text) {
  const isNarrowEnough = (line) => measureTextWidth(line) <= MAX_TEXT_WIDTH, lines = [""];
  for (const word of text.match(/\s*[^\s/_-]*[/_-]*/gu).filter(Boolean)) {
    for (const part of isNarrowEnough(word) ? [word] : [...new Intl.Segmenter().segment(word)].map(({ segment }) => segment)) {
      if (lines.at(-1) && !isNarrowEnough(lines.at(-1) + part)) lines.push(part.trimStart());
      else lines.push(lines.pop() + part);
    }
  }
  return lines.filter(Boolean);
}

/** Set the position, text lines and `bottom` of `node` and its inputs, below `top`, with space for its outgoing edge's label. */
function layOutNode(node, labeler, top, outgoingEdgeLines = []) {
  const label = node.inputs.length ? node.operator : node.id === undefined ? (node.text ?? "something") : labeler.getEntityLabel(node.id);
  node.lines = wrapText(label ?? "");
  node.aggregateLines = wrapText(node.aggregatedRelation ? labeler.getRelationLabel(node.aggregatedRelation) : "");
  const halfHeight = Math.max(2, node.lines.length) * LINE_HEIGHT / 2 + 3;
  const heightAbove = Math.max(outgoingEdgeLines.length * LINE_HEIGHT + 8, node.inputs.length ? NODE_RADIUS + 4 + node.aggregateLines.length * LINE_HEIGHT : halfHeight);
  const heightBelow = node.inputs.length ? NODE_RADIUS + 4 + node.lines.length * LINE_HEIGHT : halfHeight;
  const inputsBottom = node.inputs.reduce((inputTop, edge) => {
    edge.lines = wrapText([edge.isNegated && "not", edge.relations?.map(labeler.getRelationLabel).join(" or ")].filter(Boolean).join(" "));
    return layOutNode(edge.source, labeler, inputTop, edge.lines).bottom + ROW_GAP;
  }, top) - ROW_GAP;
  const sources = node.inputs.map((edge) => edge.source);
  const centerY = sources.length ? (sources[0].y + sources.at(-1).y) / 2 : top, offsetY = Math.max(0, top + heightAbove - centerY);
  sources.forEach((source) => translateSubtree(source, offsetY));
  node.column = Math.max(-1, ...sources.map((source) => source.column)) + 1;
  node.x = MARGIN + ANCHOR_WIDTH + node.column * COLUMN_WIDTH;
  node.y = centerY + offsetY;
  node.bottom = Math.max(node.y + heightBelow, sources.length ? inputsBottom + offsetY : 0);
  return node;
}

function translateSubtree(node, offsetY) {
  node.y += offsetY;
  node.inputs.forEach((edge) => translateSubtree(edge.source, offsetY));
}

/** Draw `lines` centered on `x`, with the last baseline at `y`. */
const drawText = (lines, x, y, className) =>
  lines.map((line, index) => createSvgElement("text", { x, y: y - LINE_HEIGHT * (lines.length - 1 - index), class: className }, line));

/** Draw an edge to the point `target`. Its arrow has the direction of the fact, from head to tail. */
function drawEdge({ source, isNegated, relations, isInverse, lines }, target) {
  const startX = source.x + (source.inputs.length ? NODE_RADIUS : 0), curveX = target.x - NODE_RADIUS - CURVE_WIDTH;
  const controlX = curveX + CURVE_WIDTH / 2, centerX = (startX + curveX + 8) / 2;
  const direction = isInverse ? -1 : 1, tipX = centerX + 5 * direction, baseX = centerX - 4 * direction;
  return createSvgElement(
    "g",
    { class: isNegated ? "edge negated" : "edge" },
    createSvgElement("path", { d: `M${startX} ${source.y}H${curveX}C${controlX} ${source.y} ${controlX} ${target.y} ${target.x - NODE_RADIUS} ${target.y}` }),
    relations && createSvgElement("polygon", { points: `${tipX},${source.y} ${baseX},${source.y - 4} ${baseX},${source.y + 4}` }),
    drawText(lines, centerX, source.y - 8),
  );
}

/** Draw a node, with its incoming edges and their subtrees. */
function drawNode({ x, y, inputs, lines, aggregateLines }, isTarget) {
  if (!inputs.length) {
    const height = Math.max(2, lines.length) * LINE_HEIGHT + 6;
    const rectangle = createSvgElement("rect", { x: x - ANCHOR_WIDTH, y: y - height / 2, width: ANCHOR_WIDTH, height, rx: 9 });
    return createSvgElement("g", { class: "node anchor" }, rectangle, drawText(lines, x - ANCHOR_WIDTH / 2, y + 4 + (lines.length - 1) * LINE_HEIGHT / 2));
  }
  return [
    inputs.map((edge) => [drawEdge(edge, { x, y }), drawNode(edge.source, false)]),
    createSvgElement(
      "g",
      { class: isTarget ? "node target" : "node" },
      createSvgElement("circle", { cx: x, cy: y, r: NODE_RADIUS }),
      isTarget && createSvgElement("text", { x, y: y + 4 }, "?"),
      drawText(lines, x, y + NODE_RADIUS + LINE_HEIGHT * lines.length, "operator"),
      drawText(aggregateLines, x, y - NODE_RADIUS - 5, "operator"),
    ),
  ];
}

/** Render `tree` as an SVG that `text` describes. `labeler` has `getEntityLabel(id)` and `getRelationLabel(id)`. */
export function renderQueryGraph(tree, text, labeler) {
  const root = layOutNode(buildNode(tree), labeler, MARGIN);
  const rootHalfWidth = Math.max(NODE_RADIUS, ...[...root.lines, ...root.aggregateLines].map((line) => measureTextWidth(line) / 2));
  const width = Math.ceil(root.x + rootHalfWidth + MARGIN), height = Math.ceil(root.bottom + MARGIN);
  const attributes = { viewBox: `0 0 ${width} ${height}`, width, height, role: "img", "aria-label": `Query graph: ${text}` };
  return createSvgElement("svg", { ...attributes, class: root.column > 2 ? "wide" : undefined }, drawNode(root, true));
}
