"""Minimal English morphology, to classify and inflect the words of a relation's name."""

import re
from collections.abc import Sequence


def _parse_word_set(text: str) -> frozenset[str]:
    """Return the set of the whitespace-separated words in `text`."""
    return frozenset(text.split())


PREPOSITIONS = _parse_word_set(
    "about after against as at before by during for from in into near of on over than to under with within"
)
AUXILIARIES = _parse_word_set("is are was were has have had can may does did")
# Words that follow "is" without an article: "is part of", but "is a member of".
ADJECTIVES = _parse_word_set(
    "active adjacent available capable close compatible dependent east equal equivalent famous larger less more "
    "native next north older opposite out part present responsible same similar smaller south subject west"
)
PAST_EVENTS = _parse_word_set(
    "born buried built created educated formed founded produced published recorded released written"
)

# Only verbs that a relation's name is unlikely to use as a plural noun.
_VERBS = _parse_word_set(
    """acquire activate adjoin admire affect aggravate analyze assess attend belong bind block border buy carry
    catalyze cause cite compete complicate connect consist contain cover create cross cure decrease depend
    describe develop diagnose direct dislike disrupt distribute drive eat employ enable encode endorse exhibit
    export express extend follow govern hate implement import include increase indicate induce influence inherit
    inhibit interact interconnect involve know lead like live love make manage manufacture measure mention need
    occur offer operate oppose own palliate participate perform play practice precede prefer prevent produce
    provide publish recommend regulate relieve replace represent require resemble see sell serve speak study
    succeed supervise supply support surround teach treat trust upregulate downregulate use visit want watch
    work write"""
)
_IRREGULAR_VERBS = {  # base: (past, participle)
    "bind": ("bound", "bound"),
    "buy": ("bought", "bought"),
    "drive": ("drove", "driven"),
    "eat": ("ate", "eaten"),
    "know": ("knew", "known"),
    "lead": ("led", "led"),
    "make": ("made", "made"),
    "prefer": ("preferred", "preferred"),
    "see": ("saw", "seen"),
    "sell": ("sold", "sold"),
    "speak": ("spoke", "spoken"),
    "teach": ("taught", "taught"),
    "win": ("won", "won"),
    "write": ("wrote", "written"),
}
_PAST_TO_PARTICIPLE = dict(_IRREGULAR_VERBS.values())
_OTHER_PARTICIPLES = _parse_word_set(
    "born built chosen drawn found given grown held kept sent set shown split sung taken"
)
# "acted in" is a complete predicate, whereas "located in" needs an "is".
_INTRANSITIVE_PASTS = _parse_word_set(
    "acted appeared competed contributed died graduated lived participated performed played served starred "
    "studied worked"
)
_PLURALS = _parse_word_set("people children men women")
_SINGULARS = _parse_word_set("series species news physics politics olympics")


def find_participle(word: str) -> str | None:
    """Return the past participle of `word`, a verb in the present or past tense; None if it is not a known verb."""
    if is_past(word):
        return _PAST_TO_PARTICIPLE.get(word, word)
    base = _find_base_form(word)
    if base is None:
        return None
    if base in _IRREGULAR_VERBS:
        return _IRREGULAR_VERBS[base][1]
    return word.removesuffix("s").removesuffix("e") + "ed"


def is_past(word: str) -> bool:
    """Return whether `word` is a known irregular past tense, or looks like a regular one."""
    return word in _PAST_TO_PARTICIPLE or (word.endswith("ed") and not word.endswith("eed") and len(word) > 3)


def is_participle(word: str) -> bool:
    """Return whether `word` is a past tense or a past participle."""
    return is_past(word) or word in _PAST_TO_PARTICIPLE.values() or word in _OTHER_PARTICIPLES


def is_active(words: Sequence[str]) -> bool:
    """Return whether `words` can directly follow a subject: "works at", "acted in", "plays instrument"."""
    if words[-1] in PREPOSITIONS and words[0] in _INTRANSITIVE_PASTS:
        return True
    verb = words[1] if words[0].endswith("ly") and len(words) > 1 else words[0]
    return _find_base_form(verb.removeprefix("co-")) is not None


def is_plural(words: Sequence[str]) -> bool:
    """Return whether the noun phrase `words` is plural: "languages spoken" is, "head of states" is not."""
    head = words[0]
    for word in words[1:]:
        if word in PREPOSITIONS or is_participle(word.rstrip(",")):
            break
        head = word
    if head in _PLURALS:
        return True
    return head.endswith("s") and not head.endswith(("ss", "us", "is")) and head not in _SINGULARS


def singularize(noun: str) -> str:
    """Return the singular of `noun`, or `noun` itself if it is not plural."""
    if not is_plural(noun.split()):
        return noun
    stem = re.sub(r"(?<!mov)(?<!cook)(?<!calor)ies$", "y", re.sub(r"(?:(?<=ss)|(?<=x)|(?<=[cs]h))es$", "", noun))
    return re.sub("people$", "person", stem if stem != noun else noun.removesuffix("s"))


def pluralize(noun: str) -> str:
    """Return the plural of `noun`, or `noun` itself if it is already plural or is invariant."""
    if is_plural(noun.split()) or noun.endswith(tuple(_SINGULARS)):
        return noun
    regular = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|ch|sh)$", r"\1e", noun)) + "s"
    return re.sub("childs$", "children", re.sub("persons$", "people", regular))


def pluralize_verb(verb: str) -> str:
    """Return the plural of the third-person singular `verb`, or `verb` itself if it is unknown."""
    return {"is": "are", "was": "were", "has": "have", "does": "do"}.get(verb) or _find_base_form(verb) or verb


def add_article(noun: str) -> str:
    """Prefix `noun` with "a" or "an"."""
    return f"an {noun}" if re.match(r"(?!uni|us|eu)[aeiou]|hono|hour", noun.lower()) else f"a {noun}"


def _find_base_form(word: str) -> str | None:
    """Return the base form of `word` if it is the third-person singular of a known verb, or else None."""
    if not word.endswith("s"):
        return None
    bases = (word[:-1], word.removesuffix("es"), word.removesuffix("ies") + "y")
    return next((base for base in bases if base != word and base in _VERBS), None)
