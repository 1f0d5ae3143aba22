"""The ids, keys and labels that a graph has after an update."""

from collections.abc import Iterable, Mapping

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.files.rdf import derive_label
from abduce.graphstore.names.terms import is_literal
from abduce.graphstore.names.vocabulary import Names
from abduce.graphstore.store.erasure import is_tombstone, make_tombstone


class ExtendedNames:
    """The ids and labels of `names`, extended by those of `used_ids` that are new, in sorted order.

    A retired id that is used again counts as new, since its label, type and value were erased, but regains its old key.
    """

    def __init__(self, names: Names, used_ids: Iterable[str]) -> None:
        self._names, self.old_count = names, len(names)
        self.ids, self.labels = names.ids.copy(), names.labels.copy()
        self.new_key_by_id: dict[str, int] = {}
        for id_ in sorted(id_ for id_ in set(used_ids) if self.get_key(id_) < 0):
            if is_tombstone(id_):
                raise UserError(f"The id {id_!r} has the form that is reserved for erased ids. Use another id.")
            if names.retired and (key := names.key_by_id.get(make_tombstone(id_), -1)) in names.retired:
                self.ids[key] = self.labels[key] = id_
            else:
                key = len(self.ids)
                self.ids.append(id_)
                self.labels.append(id_)
            self.new_key_by_id[id_] = key
        self.is_new = np.zeros(len(self.ids), np.bool_)  # by key
        self.is_new[list(self.new_key_by_id.values())] = True
        self.relabeled_keys: set[int] = set()  # without the new keys

    def get_key(self, id_: str) -> int:
        """Return the existing or new key of `id_`, or -1 if it has none or is retired."""
        key = self._names.key_by_id.get(id_, -1)
        return self.new_key_by_id.get(id_, -1) if key < 0 or key in self._names.retired else key

    def relabel(
        self, stated: Mapping[str, str], retracted: Mapping[str, str], fallbacks: Mapping[str, str], *, is_rdf: bool
    ) -> None:
        """Label new ids from `fallbacks`, reset the `retracted` labels of an RDF graph, and apply the `stated` ones."""

        def derive_default_label(id_: str) -> str:
            return ((is_rdf or is_literal(id_)) and derive_label(id_)) or id_

        labels = {id_: fallbacks.get(id_) or derive_default_label(id_) for id_ in self.new_key_by_id}
        if is_rdf:  # in RDF, a label is a statement and can be retracted
            retracted_ids = (
                id_
                for id_, label in retracted.items()
                if self.get_key(id_) >= 0 and self.labels[self.get_key(id_)] == label
            )
            labels |= {id_: derive_default_label(id_) for id_ in retracted_ids}
        for id_, label in (labels | dict(stated)).items():
            key = self.get_key(id_)
            if key >= 0 and label != self.labels[key]:
                self.labels[key] = label
                self.relabeled_keys.update([] if self.is_new[key] else [key])
