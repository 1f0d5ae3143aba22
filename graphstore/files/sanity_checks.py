"""Checks on the whole set of facts, for signs of a misread file that no sample of it shows."""

import re
from collections.abc import Sequence

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.files.column_roles import FACTS
from abduce.graphstore.files.report import HeaderCandidate
from abduce.graphstore.files.values.numbers import parse_plain_number
from abduce.graphstore.store.graph_data import HEAD, RELATION, SPLIT, TAIL
from abduce.option_names import format_option

_MIN_FACT_COUNT = 10  # with fewer, no fact is an outlier
_DECORATED_NAME = re.compile(r"""(['"])(.+)\1|(.+) \.|(\d+)\.0""")  # in quotes, with a final dot, or with .0


def reject_likely_headers(
    candidates: Sequence[HeaderCandidate],
    entities: list[str],
    relations: list[str],
    isolated_facts: Keys,
    fact_count: int,
) -> None:
    """Raise `UserError` if one of `candidates` shares no name with any other fact, as an unknown header would."""
    isolated = {(entities[h], relations[r], entities[t]) for h, r, t in isolated_facts[:, :SPLIT].tolist()}
    for location, cells in candidates if len(isolated) <= len(candidates) else ():
        has_heading = any(len(cell) > 1 and FACTS.is_heading(cell, role) for role, cell in enumerate(cells))
        if tuple(cells) in isolated and (
            fact_count >= _MIN_FACT_COUNT or (has_heading and len(candidates) < fact_count)
        ):
            raise UserError(
                f"{location}: {' | '.join(cell[:80] for cell in cells)} shares no name with any other fact. "
                f"Pass {format_option('header', True)} if it names the columns, "
                f"or {format_option('header', False)} if it is a fact. "
                f"If each row is an entity, and not a fact, pass {format_option('table', True)}."
            )


def has_tails_as_relations(entities: Sequence[str], relations: Sequence[str], facts: Keys) -> bool:
    """Return whether the relations of `facts` are mostly heads too, while the tails are few or are numbers."""
    if len(facts) < _MIN_FACT_COUNT:
        return False
    head_keys = {entities[key]: key for key in np.flatnonzero(np.bincount(facts[:, HEAD])).tolist()}
    tails = [entities[key] for key in np.flatnonzero(np.bincount(facts[:, TAIL])).tolist()]
    if all(map(str.isdecimal, head_keys)):  # then any number is also an entity
        return all(map(str.isdecimal, relations)) and len(relations) > len(tails)
    as_heads = np.array([head_keys.get(id_, -1) for id_ in relations])[facts[:, RELATION]]
    if len(relations) < 2 or 2 * ((as_heads >= 0) & (as_heads != facts[:, HEAD])).sum() <= len(facts):
        return False
    return len(relations) > 2 * len(tails) or all(parse_plain_number(id_) is not None for id_ in tails)


def reject_likely_column_order(
    headerless_sources: Sequence[str], entities: Sequence[str], relations: Sequence[str], facts: Keys
) -> None:
    """Raise `UserError` if the second column of `headerless_sources` appears to hold tails."""
    if headerless_sources and has_tails_as_relations(entities, relations, facts):
        raise UserError(
            f"{headerless_sources[0]}: the second column, such as {relations[facts[0, RELATION]][:80]!r}, looks like "
            f"tails, not relations. Pass {format_option('columns', [1, 3, 2])} if the relation comes last; "
            f"{format_option('columns', [1, 2])} and {format_option('relation', 'NAME')} if no column has one; "
            f"or {format_option('columns', [1, 2, 3])} if it is as it should be."
        )


def describe_near_duplicates(ids: Sequence[str]) -> list[str]:
    """Return a note on `ids` that differ only by quotes, a dot or .0. They can be distinct, so they are not merged."""
    pairs = [
        (id_, match[match.lastindex or 0])
        for id_ in ids
        if id_[-1] in "'\".0" and (match := _DECORATED_NAME.fullmatch(id_))
    ]
    known_ids = set(ids) if pairs else ()
    if not (texts := [" and ".join(pair)[:160] for pair in pairs if pair[1] in known_ids]):
        return []
    return [f"Names that differ only by quotes, a dot or .0, such as {texts[0]}, were kept apart: {len(texts):,}."]
