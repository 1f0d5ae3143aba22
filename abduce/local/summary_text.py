"""The English text of a reply's `summary` and `population`."""

import re
from collections.abc import Sequence

from abduce.graphstore.language.tree import Project, collect_anchors
from abduce.graphstore.names.inflection import pluralize
from abduce.graphstore.names.phrases import split_identifier
from abduce.graphstore.names.vocabulary import Vocabulary
from abduce.graphstore.render.english import in_plural, to_english
from abduce.local.resolved_request import ResolvedRequest
from abduce.model.support.population import Population
from abduce.schema import replies
from abduce.schema.limits import SIGNIFICANCE_LEVEL


def render_summary(
    population: replies.Population,
    hypotheses: Sequence[replies.ProposedHypothesis],
    empty_reason: str | None,
    narrower_type_text: str,
    *,
    has_significant_second: bool,
) -> str:
    """State whether `hypotheses` are significant within `population`, or give `empty_reason` if there are none."""
    if not hypotheses:
        return f"Nothing stands out: no hypothesis explains any of it. {empty_reason}"
    best = hypotheses[0]
    if best.p_value <= SIGNIFICANCE_LEVEL:
        return f"The list stands out {population.text}."
    if has_significant_second:
        return (
            f"The list stands out {population.text} by a simpler hypothesis, which comes second. The first fits best."
        )
    if narrower_type_text:
        note = "It was taken for a sample of those. To test that too, give the population."
        return f"Nothing stands out {population.text}, except that the list is all from {narrower_type_text}. {note}"
    if best.chance and best.chance.p_value <= SIGNIFICANCE_LEVEL:
        note = "The chance test, which is keener on short lists, does find the first hypothesis unusual."
        return f"Nothing stands out {population.text} by the corrected p-value. {note}"
    note = " The list is all of them." if population.listed == population.size else ""
    return f"Nothing stands out {population.text}.{note} These are the closest descriptions, and could be chance."


def render_population(population: Population, resolved: ResolvedRequest, vocabulary: Vocabulary) -> str:
    """Describe `population` in a phrase such as "among the 59 customers"."""
    size = len(population.members)
    if resolved.request.negatives:
        return f"among the {size:,} listed entities and negatives"
    if resolved.population_tree:
        return f"among the {size:,} entities given as “{to_english(resolved.population_tree, vocabulary, 'anything')}”"
    if not population.inferred:
        return f"among the {size:,} entities given"
    phrases = [
        f"the {len(stratum.members):,} {_render_entity_type(stratum.definition, vocabulary)}"
        for stratum in population.strata
        if stratum.definition
    ]
    if len(phrases) > 1:
        return f"among {size:,} entities of {len(phrases)} kinds: {', '.join(phrases[:-1])} and {phrases[-1]}"
    return f"among {phrases[0]}" if phrases else f"among all {size:,} entities"


def render_narrower_type(population: Population, vocabulary: Vocabulary) -> str:
    """Describe a rare entity type within `population` that contains the whole observation. Return "" if none does."""
    if not (narrower_type := population.narrower_kind()):
        return ""
    size, definition = narrower_type
    return f"the {size:,} {_render_entity_type(definition, vocabulary)}"


def _render_entity_type(definition: Project | str, vocabulary: Vocabulary) -> str:
    """Return a plural noun phrase for an entity type, whose `definition` is its name or a projection."""
    if isinstance(definition, str):
        return pluralize(split_identifier(definition))
    if class_keys := collect_anchors(definition):
        return f"entities of the class {vocabulary.entities.labels[class_keys.pop()]}"
    phrase = vocabulary.phrases[definition.relation]
    noun = pluralize(phrase.row_nouns[not definition.inverse] or (definition.inverse and phrase.head_type) or "entity")
    clause = re.sub(r"^that is an? .+? with ", "that has ", to_english(definition, vocabulary, "").strip())
    return f"{noun} {in_plural(re.sub(r'^that has ', 'with ', clause))}"
