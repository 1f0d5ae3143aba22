// Descriptions of API values, for users who do not know the technical terms.

export const PATTERN_DESCRIPTIONS = {
  "1p": "one fact",
  "2p": "a two-step fact",
  "2i": "two facts",
  "3i": "three facts",
  ip: "linked to something with two facts",
  pi: "a fact and a two-step fact",
  "2u": "either of two facts",
  up: "linked to something with either of two facts",
  "2in": "one fact, but not another",
  "3in": "two facts, but not a third",
  pni: "a fact, but not a two-step fact",
  pin: "a two-step fact, but not a fact",
  inp: "linked to something with one fact but not another",
};

export const OBJECTIVE_DESCRIPTIONS = { default: "the usual", support: "what stands out most", fit: "the closest match" };

export const STRATEGY_DESCRIPTIONS = {
  auto: "the best available",
  search: "a quick search",
  "one-hop": "single facts only",
  model: "the trained model, guided",
  "model-raw": "the trained model alone",
};

export const GRAPH_DESCRIPTIONS = { all: "all facts", valid: "train and valid facts only", train: "train facts only" };
