"""Selects one label for each id from candidates in several languages."""

import re

# Ranks, best first: the requested language, a variant of it, "mul", no tag, another language, derived from the id.
_REQUESTED, _VARIANT, _MULTILINGUAL, _UNTAGGED, _FOREIGN, _DERIVED = range(6)
_TAGGED_TEXT = re.compile(r"""(['"])(.*)\1@([A-Za-z]{2,3}(?:-\w+)*)""")
_ESCAPE = re.compile(r"""\\(['"\\|])""")


class LabelSelector:
    """Keeps the best label of each id, by language rank and then by preference."""

    def __init__(self) -> None:
        self._best_by_id: dict[str, tuple[int, int, str]] = {}

    def __contains__(self, id_: str) -> bool:
        return id_ in self._best_by_id

    def add_candidate(self, id_: str, text: str, tag: str, language: str, preference: int = 0) -> None:
        """Consider the label `text` with the language `tag` for `id_`, given the requested `language`.

        A lower `preference` wins. Ties go to the smallest text, so the result does not depend on statement order.
        """
        if text:
            candidate = rank_language(tag, language), preference, text
            self._best_by_id[id_] = min(self._best_by_id.get(id_, candidate), candidate)

    def add_derived(self, id_: str, text: str) -> None:
        """Use `text`, which was derived from `id_`, as its label unless it gets a stated one."""
        self._best_by_id.setdefault(id_, (_DERIVED, 0, text))

    def get_all_labels(self) -> dict[str, str]:
        """Return the best non-empty label of each id, including foreign and derived ones."""
        return {id_: text for id_, (_, _, text) in self._best_by_id.items() if text}

    def get_stated_labels(self) -> dict[str, str]:
        """Return the labels that may replace an existing one: all but foreign and derived ones."""
        return {id_: text for id_, (rank, _, text) in self._best_by_id.items() if rank <= _UNTAGGED}

    def copy_label(self, source: str, target: str) -> None:
        """Make the label of the id `source` a candidate for the id `target`, unless it is derived."""
        if source in self._best_by_id and self._best_by_id[source][0] < _DERIVED:
            self._best_by_id[target] = min(
                self._best_by_id.get(target, self._best_by_id[source]), self._best_by_id[source]
            )


def rank_language(tag: str, language: str) -> int:
    """Rank the language `tag` of a label against the requested `language`. Lower is better."""
    tag, language = tag.lower(), language.lower()
    if tag.partition("-")[0] == language.partition("-")[0]:
        return _REQUESTED if tag == language else _VARIANT
    return {"mul": _MULTILINGUAL, "": _UNTAGGED}.get(tag, _FOREIGN)


def split_language_tag(cell: str) -> tuple[str, str]:
    """Split a `cell` such as KGTK's 'Rome'@en or N-Triples' "Rome"@en into text and tag. Other cells have no tag."""
    match = _TAGGED_TEXT.fullmatch(cell)
    return (_ESCAPE.sub(r"\1", match[2]).strip(), match[3]) if match else (cell, "")
