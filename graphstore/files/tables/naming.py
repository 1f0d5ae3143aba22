"""What the names of tables and columns suggest about their roles."""

import re
from collections.abc import Iterable
from itertools import combinations

from abduce.graphstore.names.phrases import derive_row_noun, split_identifier

KEY_SUFFIXES = ("id", "key", "code", "no", "number", "ref", "sku", "symbol")  # in order of preference
_IDENTIFIER = re.compile(
    r"\b(ids?|identifier|key|code|no|nr|num|number|ref|sku|uuid|isbn|ean|upc|ssn|pmid|entrez|account|#)\W*\d*$"
    r"|^(user|customer|product|order|item|movie|gene|row|parent|patient)id$"
)
_ORDINAL = re.compile(r"\b(date|day|week|month|quarter|season|year|time|timestamp|rank)( id)?$")


def squeeze_name(name: str) -> str:
    """Return the letters and digits of `name` in lower case, so that `customer_id` equals `CustomerID`."""
    return re.sub(r"[\W_]", "", name.lower())


def get_table_stem(table_name: str) -> str:
    """Return the squeezed singular of `table_name`, which is the same for `order_items` and `OrderItem`."""
    return squeeze_name(derive_row_noun(table_name))


def list_key_names(table_name: str) -> list[str]:
    """Return the squeezed names that a key of `table_name` may have in any table, such as "customerid"."""
    stems = dict.fromkeys(
        [get_table_stem(table_name), name := squeeze_name(table_name), re.sub("(?<=us)es$", "", name)]
    )
    return [stem + suffix for suffix in KEY_SUFFIXES for stem in stems if stem]


def split_words(name: str) -> list[str]:
    """Return the words and the numbers in `name`, in lower case."""
    return re.findall(r"\d+|[^\W\d_]+", split_identifier(name).lower())


def mentions_table(name: str, table_name: str) -> bool:
    """Return whether some consecutive words of `name` are `table_name`, in the singular or the plural."""
    words, stem = split_words(name), get_table_stem(table_name)
    spans = combinations(range(len(words) + 1), 2)
    return any(get_table_stem("_".join(words[start:stop])) == stem for start, stop in spans)


def is_key_name(column: str) -> bool:
    """Return whether the name `column` says that it holds ids or codes."""
    return bool(_IDENTIFIER.search(split_identifier(column).lower()))


def is_ordinal_name(column: str) -> bool:
    """Return whether the name `column` says that it holds times or ranks, which are worth comparing even in a key."""
    return bool(_ORDINAL.search(split_identifier(column).lower()))


def find_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the first of `candidates` that equals `name`: exactly, or else ignoring case and then punctuation."""
    candidates = list(candidates)
    for normalize in (str, str.lower, squeeze_name):
        for candidate in candidates:
            if normalize(candidate) == normalize(name) != "":
                return candidate
    return None
