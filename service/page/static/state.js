// The view state, which determines all that the page shows, and the requests that follow from it.
// It is stored in the URL fragment, which no server logs. Users share these URLs, so its field names must not change.

export const NAME_CONTROL_FIELDS = ["require_entities", "require_relations", "forbid_entities", "forbid_relations"];

export const createDefaultState = () => ({
  observation: [],
  counterexamples: [],
  population: [],
  negatives: [],
  among: "", // the population, as a hypothesis
  objective: "default",
  ...Object.fromEntries(NAME_CONTROL_FIELDS.map((field) => [field, []])),
  patterns: [],
  max_projections: 0, // 0 leaves the limit to the server
  strategy: "auto",
  graph: "all",
  top_k: 5,
  chance: false,
  include_inferred: false,
  own: "", // the user's hypothesis, to be scored
  evidence: [], // the syntax of each hypothesis whose evidence panel is open
});

export function readStateFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const state = createDefaultState();
  for (const [field, defaultValue] of Object.entries(state)) {
    if (!parameters.has(field)) continue;
    const value = parameters.get(field);
    if (Array.isArray(defaultValue)) state[field] = [...new Set(parameters.getAll(field))];
    else state[field] = { boolean: value === "true", number: Number(value), string: value }[typeof defaultValue];
  }
  return state;
}

/** Return the page's path, with the fields of `state` that differ from their defaults in the fragment. */
export function formatStateUrl(state) {
  const defaults = createDefaultState();
  const entries = Object.entries(state).flatMap(([field, value]) =>
    [value].flat().filter((item) => item !== defaults[field]).map((item) => [field, item]),
  );
  return `${location.pathname}${entries.length ? "#" : ""}${new URLSearchParams(entries)}`;
}

/** Return the request fields that select the facts. */
export const getGraphFields = ({ graph, include_inferred }) => ({ graph, include_inferred });

/** Return the fields that /v1/hypotheses and /v1/score have in common. */
function getObservationFields(state) {
  const { observation, population, among, negatives } = state;
  return { ...getGraphFields(state), observation, negatives, population: population.length ? population : among || undefined };
}

export const buildScoreRequest = (state, hypothesis, options) => ({ ...getObservationFields(state), hypothesis, ...options });

export function buildHypothesesRequest(state) {
  const { counterexamples, strategy, top_k, chance } = state;
  const controls = Object.fromEntries([...NAME_CONTROL_FIELDS, "patterns", "max_projections"].map((field) => [field, state[field] || undefined]));
  const objective = state.objective === "default" ? undefined : state.objective;
  return { ...getObservationFields(state), objective, counterexamples, strategy, top_k, chance, controls };
}
