"""Descriptions that distinguish entities with the same label, whose ids are often opaque."""

from collections.abc import Sequence

import numpy as np

from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.language.tree import And, join_branches
from abduce.graphstore.names.vocabulary import Vocabulary
from abduce.graphstore.render.english import to_english

_MAX_FACTS_PER_ENTITY = 2


def describe_distinguishing_facts(keys: Sequence[int], index: Index, vocabulary: Vocabulary) -> list[str]:
    """Describe each of `keys` by facts in `index` that none of the others has, or by "" if there is no such fact."""
    atoms, counts = index.find_atoms_concluding(to_keys(keys))
    distinguishing_atoms = atoms[counts == 1]
    descriptions = []
    for key in keys:
        entity_atoms = np.intersect1d(index.find_atoms_concluding(to_keys([key]))[0], distinguishing_atoms)
        # Prefer large atoms, such as a profession or a state, which the user is most likely to recognize.
        order = np.argsort(-index.atom_sizes[entity_atoms], kind="stable")
        trees = [index.get_atom_tree(atom) for atom in entity_atoms[order[:_MAX_FACTS_PER_ENTITY]]]
        descriptions.append(to_english(join_branches(And, *trees), vocabulary, head="the one") if trees else "")
    return descriptions
