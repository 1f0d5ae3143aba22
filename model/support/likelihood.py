"""The arithmetic of support. Of a population of N, the list has n and a conclusion c, and k are in both."""

import math
from functools import lru_cache

import numpy as np

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.jit import jit

_MISS_COST = 0.8  # in nats


@lru_cache(maxsize=8)
def log_factorials(most: int) -> Floats:
    return np.append(0, np.log(np.arange(1, most + 3)).cumsum())


@jit
def log_choose(table: Floats, whole: int, part: int) -> float:
    return float(table[whole] - table[part] - table[whole - part])


@jit
def log_likelihood(table: Floats, population: int, listed: int, concluded: int, hits: int) -> float:
    """Of the list, if someone meant the hypothesis. One in which the list is rarer than elsewhere explains nothing.

    They have m = n − k strays with probability 1 / ((m + 1)(m + 2)), and draw k from it and m from the rest.
    """
    if hits == 0 or hits * population < listed * concluded:
        return -math.inf
    strays = listed - hits
    draws = log_choose(table, concluded, hits) + log_choose(table, population - concluded, strays)
    return float(table[strays] - table[strays + 2] - draws)


@jit
def log_mislabelled(table: Floats, misses: int, extras: int) -> float:
    """What mistakes cost besides, where there are negatives. One that is concluded is then a mistake too.

    Likelihood alone would rather be sure of a part of the list than explain all of it, so each miss costs more.
    """
    return float(table[extras] - table[extras + 2] - _MISS_COST * misses)


@jit
def log_tail(table: Floats, population: int, listed: int, concluded: int, hits: int) -> float:
    """The probability that a random list has as many hits, as in Fisher's exact test; 1 if it usually has."""
    if hits * population <= listed * concluded:
        return 0.0
    ways = log_choose(table, concluded, hits) + log_choose(table, population - concluded, listed - hits)
    total = term = 1.0
    for k in range(hits, min(listed, concluded)):
        term *= (concluded - k) * (listed - k) / ((k + 1) * (population - concluded - listed + k + 1))
        total += term
        if term < 1e-12 * total:
            break
    return ways - log_choose(table, population, listed) + math.log(total)
