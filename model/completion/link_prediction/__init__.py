"""What UniKER and FuzzQE have in common: sampling, training, serving and filtered ranking.

A *link* is a fact in either direction: a source entity, an edge type and a target entity.
"""
