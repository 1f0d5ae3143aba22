"""How widely a search looks."""

from typing import NamedTuple


class Beam(NamedTuple):
    atoms: int  # that are proposed as they stand
    chains: int
    bases: int  # atoms, or pairs of them, that are narrowed, for each way of choosing them
    chain_bases: int
    widened: int
    narrowed_by_chains: int
    kept: int  # branches that a base is intersected with
    dropped: int  # and that are subtracted from it
    unwanted_probes: int
    leaders: int  # atoms that are tried as a branch even though they conclude no unwanted probe
    steps: int  # that end a chain
    edges: int  # that one pass for chains may walk
    chains_measured: int
    margin: float  # a base is dropped if the most that it could reach is this far below the best so far


QUICK = Beam(
    atoms=12,
    chains=6,
    bases=3,
    chain_bases=3,
    widened=2,
    narrowed_by_chains=1,
    kept=2,
    dropped=2,
    unwanted_probes=14,
    leaders=50,
    steps=8,
    edges=45_000,
    chains_measured=170,
    margin=0.0,
)
WIDE = Beam(
    atoms=24,
    chains=12,
    bases=8,
    chain_bases=6,
    widened=4,
    narrowed_by_chains=3,
    kept=3,
    dropped=2,
    unwanted_probes=31,
    leaders=200,
    steps=16,
    edges=120_000,
    chains_measured=300,
    margin=0.25,
)
# Controls can call for a hypothesis that no search would come near by fit alone.
DIRECTED = WIDE._replace(kept=5, dropped=3, steps=32, edges=600_000)
